"""The `ScoreBands` decision."""

import math
from collections.abc import Hashable, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fairopt._util.formatting import normalize_key, quote_value
from fairopt._util.messages import Note, Parameter
from fairopt._util.size_limits import MAX_OUTPUTS
from fairopt.compiler.base_problem import create_dataset, require_rows
from fairopt.compiler.family import RuleFamily
from fairopt.data.dataset import BIN_LOW
from fairopt.decisions.score_bands.problem import ScoreBandsProblem
from fairopt.errors import SpecError, require_at_most
from fairopt.families.thresholds.cell_pooling import CellSettings
from fairopt.spec import default_definitions
from fairopt.spec.atoms import ActionSelector, LinearStatistic
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, Decision, list_distances
from fairopt.spec.decision_arguments import (
    INDIVIDUAL_FAIRNESS_SCOPE,
    validate_adjust_by,
    validate_uses,
)
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.serialization import register_record
from fairopt.spec.spec import Spec
from fairopt.spec.validation import Columns, set_fields, validate_column_name, validate_integer
lazy from fairopt.decisions.score_bands.report import ScoreBandsPresenter
lazy from fairopt.families.monotone.bands import BandFamily
lazy from fairopt.families.monotone.binned_bands import BinnedBandFamily
lazy from fairopt.families.scorecards.family import ScorecardFamily
lazy from fairopt.families.scorecards.ordered import OrderedSpace
lazy from fairopt.families.thresholds.binned import BinnedThresholdFamily
lazy from fairopt.families.thresholds.family import ThresholdFamily

_MAX_LISTED_LEVELS = 5


@register_record(
    "score_bands",
    score="score",
    actions="actions",
    label="label",
    uses="uses",
    positive="positive",
    min_cell="min_cell",
    adjust_by="adjust_by",
)
@dataclass(frozen=True, init=False)
class ScoreBands(Decision):
    """Give each row one of several ordered actions, such as decline, review or approve.

    The rules are those in which P(action k or higher | score, cell) is nondecreasing in the score,
    for every k. A parity that names no action, such as `equal_opportunity`, holds for every k.

    Parameters
    ----------
    score : str
        The score column. It may hold any finite numbers.
    actions : list
        Two or more names or numbers, starting with the action for the lowest scores.
    label : str, optional
        The column of outcomes. If a measure needs it and it is absent, the score must be the
        probability of the outcome 1.
    uses, positive, min_cell, adjust_by
        As for `Classification`.

    Raises
    ------
    SpecError
        If `actions` is unordered, repeats an action or has fewer than two, or `label` is in `uses`.

    Examples
    --------
    >>> data = pd.DataFrame({"effect": [-2, 1, 4, 6]})
    >>> decision = fo.ScoreBands("effect", ["skip", "call", "visit"])
    >>> gain = fo.ActionPayoff({"call": 0, "visit": "effect"})
    >>> fo.solve(fo.Spec(decision, maximize=gain, require=fo.count("visit") <= 1), data).objective
    1.5
    """

    score: str
    actions: tuple[Any, ...]
    label: str | None
    uses: tuple[str, ...]
    positive: Hashable | None
    min_cell: int
    adjust_by: tuple[str, ...]

    def __init__(
        self,
        score: str,
        actions: Iterable[Hashable],
        label: str | None = None,
        uses: Columns = (),
        *,
        positive: Hashable | None = None,
        min_cell: int = 20,
        adjust_by: Columns = (),
    ) -> None:
        set_fields(
            self,
            score=validate_column_name(score, "score="),
            actions=_validate_actions(actions),
            label=None if label is None else validate_column_name(label, "label="),
            uses=validate_uses(uses, label),
            positive=positive,
            min_cell=validate_integer(min_cell, "min_cell="),
            adjust_by=validate_adjust_by(adjust_by, [score], label),
        )
        if label is None and positive is not None:
            raise SpecError(
                t"{Parameter('positive')} names a value of the label, not an action. Give "
                t"{Parameter('label')} too, or drop it."
            )

    def get_required_columns(self) -> RequiredColumns:
        categories = self.uses if self.label is None else (*self.uses, self.label)
        return RequiredColumns((self.score, *self.adjust_by), categories)

    def get_class_label(self) -> str | None:
        return self.label

    def get_binary_score(self) -> str | None:
        return None if self.adjust_by else self.score

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        if by is None:
            return {}
        if self.label is None:
            return default_definitions.build_selection_definitions(by, within, favourable)
        definitions = default_definitions.build_standard_definitions(by, within, favourable)
        if len(self.actions) > 2:
            del definitions["accuracy parity"]
        return definitions

    def create_presenter(self) -> ScoreBandsPresenter:
        columns = [self.score, *self.adjust_by, *self.uses]
        return ScoreBandsPresenter(columns, self.actions, self._describe_selection())

    def bind_data(self, data: object, options: BindOptions) -> ScoreBandsProblem:
        if list_distances(options.measures):
            raise SpecError(INDIVIDUAL_FAIRNESS_SCOPE)
        categories = self.get_required_columns().categories
        dataset = create_dataset(require_rows(data), options, categories)
        factory = partial(self._create_family, 0 if options.is_subsample else self.min_cell)
        problem = ScoreBandsProblem(
            dataset, self.actions, factory, self.score, self.label, self.positive
        )
        problem.notes = self._describe_measures(options)
        return problem

    def _describe_selection(self) -> str:
        *middle, highest = map(quote_value, self.actions[1:])
        if not middle:
            return f"Being selected means {highest}."
        if len(middle) > _MAX_LISTED_LEVELS:
            return (
                "A parity that names no action holds at each cumulative level: an action or higher."
            )
        levels = "; ".join([*(f"{action} or higher" for action in middle), highest])
        return f"A parity that names no action holds at each cumulative level: {levels}."

    def _describe_measures(self, options: BindOptions) -> list[Note]:
        """Return notes on the default meanings that `options.measures` rely on."""
        notes, measures = [], options.measures
        if len(self.actions) > 2 and any(each.depends_on_positive_actions for each in measures):
            notes.append(Note("cumulative_levels", self._describe_selection()))
        nodes = (node for measure in measures for node in measure.iterate_nodes())
        terms = (term for node in nodes if isinstance(node, LinearStatistic) for term in node.terms)
        if self.label is None and any(term.label is not ActionSelector.ANY for term in terms):
            text = f"There is no label, so {self.score!r} is taken as the probability of outcome 1."
            notes.append(Note("no_label", text))
        return notes

    def _create_family(self, min_cell: int, problem: ScoreBandsProblem, spec: Spec) -> RuleFamily:
        dataset, space = problem.dataset, problem.action_space
        settings = CellSettings(self.score, self.uses, min_cell, self.label is not None)
        is_binned = BIN_LOW in dataset.frame.columns
        family: RuleFamily
        if space.size > 2:
            family = (BinnedBandFamily if is_binned else BandFamily)(
                dataset, self.actions, settings
            )
        else:
            family_type = BinnedThresholdFamily if is_binned else ThresholdFamily
            family = family_type(dataset, self.actions, settings, lambda candidates: [])
        if not self.adjust_by:
            return family
        return ScorecardFamily(
            dataset,
            space,
            settings,
            lambda cells: OrderedSpace(cells, space.size, self.score, self.adjust_by),
            family,
        )


def _validate_actions(actions: object) -> tuple[Any, ...]:
    parameter = Parameter("actions")
    if isinstance(actions, str | bytes | Set | Mapping) or not isinstance(actions, Iterable):
        raise SpecError(
            t"{parameter} takes a list in ascending order of the score, such as ['decline', "
            t"'review', 'approve'], not a {type(actions).__name__}."
        )
    values = tuple(value.item() if isinstance(value, np.generic) else value for value in actions)
    require_at_most(MAX_OUTPUTS, len(values), t"{parameter}", "List fewer.", SpecError)
    for value in values:
        if not isinstance(value, str) and not (
            isinstance(value, int | float) and math.isfinite(value)
        ):
            raise SpecError(t"each of {parameter} must be text or a finite number, not {value!r}.")
    distinct_count = min(len(set(values)), len(set(map(normalize_key, values))))
    if not 2 <= distinct_count == len(values):
        raise SpecError(t"{parameter} needs two or more actions, each once, not {list(values)!r}.")
    return values
