"""The `beatqueue` command."""
