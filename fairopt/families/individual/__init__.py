"""Rules with separate variables for each distinct sample."""
