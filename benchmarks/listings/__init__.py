"""How long the API, the dashboard and the command line take to list a large app."""
