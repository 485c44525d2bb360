"""Regression onto a grid of outputs."""
