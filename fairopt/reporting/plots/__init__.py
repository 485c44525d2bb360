"""Matplotlib figures of plain DataFrames."""
