"""The saved record of a monotone rule."""

from fairopt.families.thresholds.codec import ThresholdRecord


class MonotoneRecord(ThresholdRecord, tag="outputs"):
    """A threshold record whose actions are the numbers of an output grid."""
