"""Rules that add a linear function of numeric columns to the score, as `adjust_by=` requests."""
