"""Composition of independent decisions: competition for one slot, OR, and AND."""
