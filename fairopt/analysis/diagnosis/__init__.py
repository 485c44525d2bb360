"""Decomposition of a learner's loss gap between groups into bias, variance and noise."""
