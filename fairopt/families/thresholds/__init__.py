"""Mixtures of thresholds on one score."""
