"""The curvature classes of disciplined convex programming."""

from enum import Enum, auto

from fairopt.spec.serialization import register_constants


@register_constants(
    linear="LINEAR", convex="CONVEX", concave="CONCAVE", ratio="RATIO", other="OTHER"
)
class Curvature(Enum):
    """The curvature of a measure in the action probabilities, for the convexity (DCP) checks."""

    LINEAR = auto()
    CONVEX = auto()
    CONCAVE = auto()
    RATIO = auto()
    OTHER = auto()

    def flip_sign(self) -> Curvature:
        """Return the curvature of the negated measure."""
        return {Curvature.CONVEX: Curvature.CONCAVE, Curvature.CONCAVE: Curvature.CONVEX}.get(
            self, self
        )
