"""Validated datasets, groupings and splits."""
