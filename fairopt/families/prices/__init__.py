"""Rules that choose the action with the highest score plus offsets."""
