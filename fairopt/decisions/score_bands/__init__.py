"""Ordered actions, chosen by thresholds on one score."""
