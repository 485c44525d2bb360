"""Rules that sort the items of each query by a score with an offset per group."""
