"""The rule family of a classification under individual fairness."""

from collections.abc import Mapping, Sequence
from typing import Any

from fairopt._util.formatting import format_list
from fairopt._util.messages import Note, Parameter
from fairopt.data.isolated_points import validate_isolated_share
from fairopt.decisions.classification.problem import ClassificationProblem
from fairopt.errors import SpecError
from fairopt.families.individual.family import IndividualFamily, LipschitzFamily
from fairopt.spec.individual_fairness import Distance


def create_individual_family(
    problem: ClassificationProblem,
    distances: Sequence[Distance],
    score: str | Mapping[Any, str],
    uses: tuple[str, ...],
    min_cell: int,
) -> IndividualFamily:
    dataset, space = problem.dataset, problem.action_space
    if problem.label is not None:
        validate_isolated_share(dataset, distances, min_cell)
    if isinstance(score, Mapping):
        cells = dataset.get_grouping(uses).row_groups.astype(float)
        visible_columns = [cells, *map(dataset.get_numeric_column, score.values())]
        return IndividualFamily(dataset, space, distances, visible_columns)
    if len(distances) > 1:
        raise SpecError(
            "a rule extends to new people under one metric only. Keep one individual_fairness."
        )
    if unread := [name for name in uses if name not in distances[0].features]:
        raise SpecError(
            t"under individual fairness, the rule reads only the metric's features, and not "
            t"{format_list(unread)}. Remove that from {Parameter('uses')}, or add it to the "
            t"features."
        )
    text = "The rules searched are all that meet the metric, whatever the score's order."
    if problem.label is not None:
        text += " They fit the labels as closely as it allows, so check on new rows."
    return LipschitzFamily(dataset, space, distances, notes=[Note("rule_family", text)])
