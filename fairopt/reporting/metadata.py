"""The metadata of a saved policy (`Policy.about`)."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from fairopt.compiler.problem import get_input_dataset
from fairopt.engine.verification import VerifiedResult
from fairopt.reporting.descriptions import describe_objective, describe_requirement
from fairopt.reporting.presenter import create_presenter
from fairopt.reporting.solution_view import SolutionView


def build_metadata(
    solution: SolutionView,
    verified: VerifiedResult,
    sampling_errors: Mapping[str, float],
    expectation_requirements: Collection[str],
) -> dict[str, Any]:
    """Return a JSON-compatible description of the spec and of the result of the solve."""
    spec = solution.spec
    requirements = {
        name: {
            "meaning": describe_requirement(spec.require[name]),
            "value": _encode_number(evaluation.value),
            "sense": evaluation.sense,
            "limit": _encode_number(evaluation.limit),
            "on_average": name in expectation_requirements,
            "price": _encode_number(verified.prices.get(name)),
            "drift": _encode_number(sampling_errors.get(name)),
        }
        for name, evaluation in verified.evaluations.items()
    }
    missing_counts = get_input_dataset(verified.evaluator.problem).count_missing()
    return {
        "spec": f"{create_presenter(spec.decision).describe_decision()} {describe_objective(spec)}",
        "goal": spec.goal,
        "randomize": spec.randomize,
        "status": verified.status,
        "objective": _encode_number(verified.objective),
        **encode_objectives(solution),
        "bound": _encode_number(verified.bound),
        "assured_objective": _encode_number(solution.assured_objective),
        "people": float(verified.evaluator.dataset.sample_counts.sum()),
        **({"missing_counts": missing_counts} if missing_counts else {}),
        "depends_on": list(solution.depends_on),
        "requirements": requirements,
        "notes": list(map(str, solution.notes)),
    }


def encode_objectives(solution: SolutionView) -> dict[str, list[float | None]]:
    """Return the JSON field with the value of each objective, if there are several."""
    values = solution.objectives
    return {"objectives": list(map(_encode_number, values))} if len(values) > 1 else {}


def _encode_number(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None
