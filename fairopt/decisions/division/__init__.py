"""Division of items among agents."""
