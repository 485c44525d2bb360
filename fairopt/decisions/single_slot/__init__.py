"""Tasks that compete for one slot per row."""
