"""Aggregation of lazy DuckDB, Polars and Spark tables."""
