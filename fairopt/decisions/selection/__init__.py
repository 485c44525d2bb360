"""Selection of a subset of a pool."""
