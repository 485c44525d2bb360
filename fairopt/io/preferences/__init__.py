"""Readers for preferences over items, and for the items themselves."""
