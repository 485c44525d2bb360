"""Sparse linear and mixed-integer programs and their solvers, independent of fairness."""
