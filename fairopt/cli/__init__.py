"""The `fairopt` command."""
