"""Applies margins to the contrasts of a spec."""

from collections.abc import Mapping

import numpy as np

from fairopt._util.arrays import Floats, Ints
from fairopt.compiler.contrasts import TightenedRequirement, has_contrasts
from fairopt.spec.constraints import AllOf, Requirement
from fairopt.spec.curvature import Curvature
from fairopt.spec.spec import Spec


def has_ratio(requirement: Requirement) -> bool:
    return any(measure.curvature is Curvature.RATIO for measure in requirement.measures)


def tighten_spec(spec: Spec, margins: Mapping[str, Floats]) -> Spec:
    """Return `spec` with a margin on each contrast of the requirements named in `margins`."""
    require = dict(spec.require)
    for name, part in margins.items():
        requirement = require[name]
        # A ratio also needs a positive denominator, which its contrasts do not state.
        members = (TightenedRequirement(requirement, part), *[requirement] * has_ratio(requirement))
        require[name] = AllOf(name, members, is_uniform=True)
    return spec.replace_requirements(require)


def compute_interval_widths(values: Floats, opposite: Ints) -> Floats:
    """Return the distance from each contrast's limit to its opposite's; infinite without one."""
    return np.where(opposite < 0, np.inf, np.maximum(-values - values[opposite], 0))


def limit_margins(margins: Floats, max_totals: Floats, opposite: Ints) -> Floats:
    """Scale down the margins of opposite contrasts, so that they sum to at most `max_totals`."""
    totals = np.maximum(margins + margins[opposite], 1e-300)
    limited: Floats = margins * (np.minimum(max_totals, totals) / totals)
    return limited


def express_objective_as_limit(spec: Spec) -> list[Requirement]:
    """Return the limit of zero on the objective, whose largest contrast is minus its gain."""
    if spec.objective.curvature is Curvature.OTHER:
        return []
    limit = spec.objective >= 0 if spec.sign > 0 else spec.objective <= 0
    return [limit] if has_contrasts(limit) else []
