"""An order of the items of each query."""
