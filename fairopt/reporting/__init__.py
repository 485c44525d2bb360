"""Summaries, tables and figures of results, and their text, HTML and JSON renderers."""
