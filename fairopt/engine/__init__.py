"""Optimization, verification and infeasibility analysis, written against the protocols."""
