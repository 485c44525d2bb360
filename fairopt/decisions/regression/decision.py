"""The `Regression` decision."""

from collections.abc import Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt._util.messages import Note, Parameter
from fairopt._util.size_limits import MAX_OUTPUTS
from fairopt.compiler.base_problem import create_dataset, require_rows
from fairopt.compiler.family import RuleFamily
from fairopt.data.column_validation import coerce_frame, get_column
from fairopt.data.dataset import Dataset
from fairopt.decisions.regression.output_grid import build_spanning_grid, describe_grid
from fairopt.decisions.regression.problem import GRID_INTERVAL, RegressionProblem
from fairopt.errors import SpecError, require_at_most
from fairopt.spec import calibration, group_fairness, standard_measures
from fairopt.spec.constraints import Requirement
from fairopt.spec.decision import BindOptions, Decision, list_distances
from fairopt.spec.decision_arguments import (
    INDIVIDUAL_FAIRNESS_SCOPE,
    validate_learner_fields,
    validate_uses,
)
from fairopt.spec.default_definitions import build_information_limit
from fairopt.spec.required_columns import RequiredColumns, find_losses
from fairopt.spec.serialization import register_record
from fairopt.spec.spec import Spec
from fairopt.spec.validation import (
    Columns,
    set_fields,
    validate_column_name,
    validate_finite,
    validate_integer,
)
lazy from fairopt.decisions.regression.learner import RegressorFamily
lazy from fairopt.decisions.regression.report import RegressionPresenter
lazy from fairopt.families.learners.family import LearnerSettings
lazy from fairopt.families.monotone.family import MonotoneFamily
lazy from fairopt.families.thresholds.cell_pooling import CellSettings

REDUCTIONS = ("cost-sensitive", "least squares", "logistic")


@register_record(
    "regression",
    prediction="prediction",
    grid="grid",
    reduction="reduction",
    label="label",
    uses="uses",
    min_cell="min_cell",
    learner="learner",
    features="features",
    holdout="holdout",
)
@dataclass(frozen=True, init=False)
class Regression(Decision):
    """Map a prediction to an output on a grid, never reversing the order of two predictions.

    The rules are those in which P(output >= z | prediction, cell) is nondecreasing in the
    prediction, for every z.

    Parameters
    ----------
    prediction : str, optional
        The column of predictions.
    label : str, optional
        The column of true values. Without it, loss is the distance from the prediction.
    uses, min_cell, learner, features, holdout
        As for `Classification`. A `learner` replaces `prediction`.
    grid : int or list of float
        The outputs, or their number if they should span the predictions and the labels.
    reduction : {"least squares", "logistic", "cost-sensitive"}, optional
        The kind of fit that a learner is asked for. The default is "least squares" for a
        regressor and "logistic" for a classifier.

    Raises
    ------
    SpecError
        If both or neither of `prediction` and `learner` are given, or `grid` has too few or too
        many outputs.

    Examples
    --------
    >>> data = pd.DataFrame({"predicted": [1.0, 2.0, 3.0], "actual": [1.0, 3.0, 3.0]})
    >>> decision = fo.Regression("predicted", "actual", grid=[1, 2, 3])
    >>> fo.solve(fo.Spec(decision, minimize=fo.squared_loss), data).objective
    0.0
    """

    prediction: str | None
    label: str | None
    uses: tuple[str, ...]
    grid: int | tuple[float, ...]
    min_cell: int
    learner: Any
    features: tuple[str, ...]
    holdout: float
    reduction: str | None

    def __init__(
        self,
        prediction: str | None = None,
        label: str | None = None,
        uses: Columns = (),
        grid: int | Iterable[float] = 50,
        min_cell: int = 20,
        *,
        learner: Any = None,
        features: Columns = (),
        holdout: float = 0.3,
        reduction: str | None = None,
    ) -> None:
        parameter = Parameter("prediction")
        set_fields(
            self,
            **validate_learner_fields(
                parameter, prediction, learner, features, holdout, label, uses
            ),
            reduction=reduction,
            prediction=None if prediction is None else validate_column_name(prediction, parameter),
            label=None if label is None else validate_column_name(label, "label="),
            uses=validate_uses(uses, label),
            grid=_validate_grid(grid),
            min_cell=validate_integer(min_cell, "min_cell="),
        )
        if reduction is not None and (learner is None or reduction not in REDUCTIONS):
            raise SpecError(
                f"reduction= goes with learner=, and is one of {format_list(REDUCTIONS)}."
            )

    def get_required_columns(self) -> RequiredColumns:
        numbers = tuple(name for name in (self.prediction, self.label) if name is not None)
        return RequiredColumns(numbers, self.uses, self.features)

    def get_label(self) -> str | None:
        return self.label

    def get_default_definitions(
        self, by: Columns | None, within: float | None, favourable: Hashable | None
    ) -> Mapping[str, Requirement]:
        if by is None:
            return {}
        if favourable is not None:
            raise SpecError(
                t"a Regression has no four-fifths rule. Leave out {Parameter('favourable')}."
            )
        return {
            "demographic parity": group_fairness.demographic_parity(by, within=within),
            "mean parity": group_fairness.mean_parity(by),
            "loss parity": group_fairness.parity(standard_measures.default_loss, by),
        }

    def get_extended_definitions(
        self, data: object, by: tuple[str, ...], within: float | None
    ) -> Mapping[str, Requirement]:
        if self.label is None:
            return build_information_limit(by)
        labels = pd.to_numeric(get_column(coerce_frame(data), self.label), "coerce").dropna()
        if not np.isin(labels, (0, 1)).all():
            return build_information_limit(by)
        return {
            "calibration": calibration.calibration(by, within or 0),
            "test fairness": calibration.test_fairness(by, within or 0),
            "positive class balance": calibration.positive_class_balance(by, within=within),
            "negative class balance": calibration.negative_class_balance(by, within=within),
            **build_information_limit(by),
        }

    def create_presenter(self) -> RegressionPresenter:
        columns = [*filter(None, [self.prediction]), *self.uses, *self.features]
        return RegressionPresenter(columns, self.label)

    def bind_data(self, data: object, options: BindOptions) -> RegressionProblem:
        if list_distances(options.measures):
            raise SpecError(INDIVIDUAL_FAIRNESS_SCOPE)
        frame, target = require_rows(data), str(self.label or self.prediction)
        losses = find_losses(options.measures)
        loss_names = {loss.name for loss in losses}
        grid, derived = self._build_grid(frame, options, loss_names), {}
        if "absolute_loss" in loss_names and target in frame.columns:
            targets = pd.to_numeric(get_column(frame, target), errors="coerce")
            derived[GRID_INTERVAL] = np.searchsorted(grid, targets.to_numpy(dtype=float))
            frame = frame.assign(**derived)
        dataset, split = create_dataset(frame, options, self.uses, derived), None
        if self.learner is not None and options.is_solving:
            split = self._get_learner_settings().split_dataset(dataset)
            dataset = split.holdout
        factory = partial(self._create_family, 0 if options.is_subsample else self.min_cell)
        notes = self._describe_family(describe_grid(grid, loss_names))
        has_label = self.label is not None
        return RegressionProblem(dataset, grid, target, has_label, losses, factory, split, notes)

    def _build_grid(
        self, frame: pd.DataFrame, options: BindOptions, loss_names: set[str]
    ) -> Floats:
        outputs = options.actions or tuple(sorted(options.given_actions or ())) or self.grid
        if not isinstance(outputs, int):
            return np.array(outputs, dtype=float)
        dataset = Dataset(
            frame, (), options.count, options.weight, list(filter(None, [self.label]))
        )
        columns = [
            dataset.drop_incomplete_rows([name]).get_numeric_column(name)
            for name in self.get_required_columns().numbers
        ]
        return build_spanning_grid(outputs, columns, loss_names)

    def _describe_family(self, grid_note: Note) -> list[Note]:
        if self.learner is not None:
            return [grid_note]
        cells = f" within each cell of {format_list(self.uses)}" if self.uses else ""
        text = (
            f"The rules searched are all in which a higher {self.prediction!r} never makes a lower "
            f"output more likely{cells}."
        )
        notes = [Note("rule_family", text), grid_note]
        if self.label is None:
            text = f"There is no label, so loss is the distance from {self.prediction!r} itself."
            notes.append(Note("no_label", text))
        return notes

    def _get_learner_settings(self) -> LearnerSettings:
        return LearnerSettings(self.learner, self.features, str(self.label), self.holdout)

    def _create_family(self, min_cell: int, problem: RegressionProblem, spec: Spec) -> RuleFamily:
        if self.prediction is None:
            return RegressorFamily(problem, self._get_learner_settings(), self.reduction, min_cell)
        return MonotoneFamily(
            problem.dataset,
            problem.action_space.actions,
            CellSettings(self.prediction, self.uses, min_cell, self.label is not None),
            partial(problem.validate_loss_groups, min_cell),
            problem.has_single_loss,
        )


def _validate_grid(grid: object) -> int | tuple[float, ...]:
    values = None
    if isinstance(grid, Iterable):
        if isinstance(grid, Sized):
            require_at_most(MAX_OUTPUTS, len(grid), "outputs in grid=", "List fewer.", SpecError)
        values = tuple(sorted({validate_finite(value, "each value of grid=") for value in grid}))
    size = validate_integer(grid, "grid= (or a list of outputs)") if values is None else len(values)
    if not 2 <= size <= MAX_OUTPUTS:
        raise SpecError(
            t"{Parameter('grid')} needs from 2 to {MAX_OUTPUTS:,} distinct outputs, not {size:,}."
        )
    return values or size
