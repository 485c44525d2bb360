"""Optima under several definitions of fairness."""
