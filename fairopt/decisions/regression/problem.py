"""Measures of a regression's outputs and losses."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_number
from fairopt._util.messages import Parameter
from fairopt.compiler.action_sums import ActionSums
from fairopt.compiler.base_problem import BaseProblem, FamilyFactory
from fairopt.compiler.compiled_model import CompiledModel
from fairopt.compiler.linear_form import FormTerms, Scope
from fairopt.compiler.problem import get_input_dataset
from fairopt.compiler.small_groups import validate_group_sizes
from fairopt.data.dataset import Dataset, Feature
from fairopt.data.splitting import HoldoutSplit
from fairopt.decisions.regression.losses import sum_expected_losses
from fairopt.decisions.regression.output_grid import OutputGrid
from fairopt.errors import DataError, SpecError
from fairopt.spec import standard_measures
from fairopt.spec.atoms import ActionSelector, LinearStatistic, OutputTransform, Term
from fairopt.spec.required_columns import find_losses
from fairopt.spec.spec import Spec

TARGET = ("target",)
"""The target, shifted and scaled into [0, 1], so that its units cost no digits."""
GRID_INTERVAL = "<bracket>"
"""The number of outputs below the target. Given that, absolute loss is linear in the target."""

_LABEL_FEATURES = frozenset({TARGET, ("label", True), ("label", False)})
_BINARY_LABELS = (ActionSelector.POSITIVE, ActionSelector.NEGATIVE)


class RegressionProblem(BaseProblem):
    """The actions are `grid`. Losses are taken against `target`, a label if `has_label`."""

    def __init__(
        self,
        dataset: Dataset,
        grid: Floats,
        target: str,
        has_label: bool,
        losses: Sequence[LinearStatistic],
        family_factory: FamilyFactory,
        split: HoldoutSplit | None,
        notes: Sequence[str],
    ) -> None:
        self.grid, self.target, self._has_label, self._losses = grid, target, has_label, losses
        self.label = target if has_label else None
        outputs = tuple(grid.tolist())
        defaults = {"loss": losses[0] if losses else standard_measures.squared_loss}
        space = OutputGrid(outputs, one_vs_rest=outputs[1:], default_measures=defaults)
        codes = None
        if GRID_INTERVAL in dataset.values:
            codes = np.array(dataset.values[GRID_INTERVAL])[dataset.codes[GRID_INTERVAL]]
        super().__init__(
            dataset, space, family_factory, label_codes=codes, split=split, notes=notes
        )
        self._datasets = [dataset] if split is None else [split.holdout, split.training]

    def validate_spec(self, spec: Spec) -> Sequence[str]:
        for requirement in () if self._has_label else spec.require.values():
            nodes = (node for measure in requirement.measures for node in measure.iterate_nodes())
            if any(str(node) == "loss" for node in nodes) or find_losses(requirement.measures):
                raise SpecError(
                    t"'{requirement}' is about loss, but without {Parameter('label')} there is "
                    t"only the distance from the prediction, which says nothing of the errors. "
                    t"Give the label."
                )
        return ()

    def validate_loss_groups(self, min_cell: int, model: CompiledModel) -> None:
        """Reject a small group's loss, which would pull even a shared rule to its labels."""
        for form in model.linear_forms:
            if self._has_label and _LABEL_FEATURES & set().union(*form.terms):
                validate_group_sizes(form, get_input_dataset(self).sample_counts, min_cell)

    def has_single_loss(self, features: tuple[Feature, ...]) -> bool:
        """Whether a model's only varying feature is the target of one kind of loss."""
        return len({loss.name for loss in self._losses}) <= 1 and features[1:] in ((), ((TARGET,),))

    @cached_property
    def _range(self) -> tuple[float, float]:
        targets = (
            get_input_dataset(self)
            .drop_incomplete_rows([self.target])
            .get_numeric_column(self.target)
        )
        low, high = min(targets.min(), self.grid[0]), max(targets.max(), self.grid[-1])
        for dataset in self._datasets:
            values = dataset.get_numeric_column(self.target)
            # A missing target reads as 0, which may be far outside the range.
            dataset.add_derived_column(TARGET, (values.clip(low, high) - low) / (high - low))
        return float(low), float(high - low)

    def get_range(self) -> tuple[float, float]:
        """Return the minimum and the range of targets and outputs, and make `TARGET` available."""
        return self._range

    def compute_extreme_losses(self, name: str) -> Floats:
        if name == "log_loss":
            return -np.log(np.stack([1 - self.grid, self.grid]))
        low, span = self.get_range()
        distances: Floats = np.abs(self.grid - np.array([[low], [low + span]]))
        return distances**2 if name == "squared_loss" else distances

    def _get_unit_targets(self, dataset: Dataset, hint: str) -> Floats:
        values = dataset.get_numeric_column(self.target)
        is_invalid = (values < 0) | (values > 1)
        dataset.raise_if_invalid(self.target, is_invalid, "has values outside 0 to 1", hint)
        return values

    def _get_label_feature(self, is_positive: bool, atom: LinearStatistic) -> Feature:
        """Return the feature of the probability that a row's label is 1, or is 0."""
        key = ("label", is_positive)
        for dataset in self._datasets:
            if not dataset.has_column(key):
                values = self._get_unit_targets(dataset, f"{atom} needs labels of 0 and 1.")
                dataset.add_derived_column(key, values if is_positive else 1 - values)
        return (key,)

    def compile_term(self, term: Term, atom: LinearStatistic, scope: Scope) -> FormTerms:
        grid = self.grid[None, :]
        if term.action is ActionSelector.ANY and term.label in _BINARY_LABELS:
            feature = self._get_label_feature(term.label is ActionSelector.POSITIVE, atom)
            return {feature: np.ones_like(grid) if term.column is None else grid}
        if not isinstance(term.column, OutputTransform):
            return super().compile_term(term, atom, scope)
        match term.column.kind:
            case "output":
                return {(): grid}
            case "residual":
                mask = self.action_space.build_mask(term.action, atom, scope)[None, :]
                return {self._get_label_feature(True, atom): mask, (): -grid * mask}
            case "at least":
                if not self.grid[0] < term.column.threshold <= self.grid[-1]:
                    raise DataError(
                        f"{atom} is the same for every rule, since outputs run from "
                        f"{format_number(self.grid[0])} to {format_number(self.grid[-1])}. Choose "
                        "one in between."
                    )
                return {(): (grid >= term.column.threshold).astype(float)}
        return self._compile_loss(term.column.kind)

    def _compile_loss(self, name: str) -> FormTerms:
        """Expand a loss in powers of `TARGET`."""
        grid, (low, span) = self.grid[None, :], self.get_range()
        offsets = grid - low
        if name == "squared_loss":
            return {
                (): offsets**2,
                (TARGET,): -2 * span * offsets,
                (TARGET, TARGET): np.full(grid.shape, span**2),
            }
        if name == "absolute_loss":
            signs = np.where(np.arange(grid.size + 1)[:, None] > np.arange(grid.size), 1.0, -1.0)
            return {(): -signs * offsets, (TARGET,): signs * span}
        self._get_unit_targets(self.dataset, "log_loss needs probabilities.")
        if self.grid[0] <= 0 or self.grid[-1] >= 1:
            raise SpecError("log_loss is infinite at 0 and 1. Give a grid strictly between them.")
        log_odds = np.log(grid / (1 - grid))
        return {(): -np.log1p(-grid) - low * log_odds, (TARGET,): -span * log_odds}

    def evaluate_term(
        self, term: Term, atom: LinearStatistic, scope: Scope, sums: ActionSums
    ) -> Floats:
        values: Floats
        if term.action is ActionSelector.ANY and term.label in _BINARY_LABELS:
            feature = self._get_label_feature(term.label is ActionSelector.POSITIVE, atom)
            totals = sums.sum_by_action(feature)
            values = totals.sum(axis=1) if term.column is None else totals @ self.grid
        elif not isinstance(term.column, OutputTransform):
            values = super().evaluate_term(term, atom, scope, sums)
        elif term.column.kind == "output":
            values = sums.sum_by_action() @ self.grid
        elif term.column.kind == "at least":
            values = sums.sum_by_action()[:, self.grid >= term.column.threshold].sum(axis=1)
        elif term.column.kind == "residual":
            labels = sums.sum_by_action(self._get_label_feature(True, atom))
            is_chosen = self.action_space.build_mask(term.action, atom, scope) > 0
            values = (labels - sums.sum_by_action() * self.grid)[:, is_chosen].sum(axis=1)
        else:
            values = sum_expected_losses(
                term.column.kind,
                self.dataset,
                self.target,
                self.grid,
                sums.probabilities,
                scope.multiplier,
            )
        return values
