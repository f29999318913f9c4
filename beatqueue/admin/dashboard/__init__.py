"""The pages. The server renders them; a script refreshes them, and sends their buttons to the API."""
