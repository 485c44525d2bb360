"""Sampling error and guarantees for the population."""
