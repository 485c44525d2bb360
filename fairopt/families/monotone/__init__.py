"""Monotone maps from a prediction to ordered outputs."""
