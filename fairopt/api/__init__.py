"""The public functions that solve, evaluate, load and report."""
