"""General-purpose utilities. This package imports nothing from the rest of fairopt."""
