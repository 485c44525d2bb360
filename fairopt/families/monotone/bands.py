"""The family of nested thresholds between named, ordered actions."""

from dataclasses import fields, replace
from numbers import Real
from typing import Any, override

from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.data.dataset import Dataset
from fairopt.families.monotone.band_rule import BandRule
from fairopt.families.monotone.family import MonotoneFamily
from fairopt.families.thresholds.cell_pooling import CellSettings


class BandFamily(MonotoneFamily):
    """Keeps every score as a candidate, because levels may prefer opposite sides of a hull."""

    def __init__(self, dataset: Dataset, actions: tuple[Any, ...], settings: CellSettings) -> None:
        is_numeric = all(isinstance(action, Real) for action in actions)
        outputs = actions if is_numeric else tuple(range(len(actions)))
        super().__init__(dataset, outputs, settings, lambda model: None, lambda features: False)
        self._actions = actions

    @override
    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        search = super().solve_model(model, context)
        if search.policy is None:
            return search
        rule = BandRule(*(getattr(search.policy, field.name) for field in fields(BandRule)))
        return replace(search, policy=replace(rule, actions=self._actions))
