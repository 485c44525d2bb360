"""The grid of outputs that are a regression's actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_number
from fairopt._util.messages import Note
from fairopt.compiler.action_space import ActionSpace, Selector
from fairopt.compiler.linear_form import Scope
from fairopt.data.precision import get_representations
from fairopt.errors import DataError, SpecError
from fairopt.spec.atoms import ActionSelector, LinearStatistic


@dataclass(frozen=True, eq=False)
class OutputGrid(ActionSpace):
    """Ascending outputs. A one-vs-rest comparison counts an output and all above it."""

    def get_one_vs_rest_set(self, action: Any) -> tuple[Any, ...]:
        return self.actions[self.actions.index(action) :]

    def build_mask(self, selector: Selector, atom: LinearStatistic, scope: Scope) -> Floats:
        if isinstance(selector, tuple) and selector == self.actions[-len(selector) :]:
            return (np.arange(self.size) >= self.size - len(selector)).astype(float)
        if (
            selector in (ActionSelector.POSITIVE, ActionSelector.NEGATIVE)
            and scope.selected is None
        ):
            raise SpecError(
                f"a regression selects no one, so {atom} has no meaning. For the share with "
                "an output of z or more, use fo.rate_at_least(z)."
            )
        return super().build_mask(selector, atom, scope)


def build_spanning_grid(size: int, columns: Sequence[Floats], loss_names: set[str]) -> Floats:
    """Return `size` evenly spaced outputs over the range of `columns`."""
    low, high = float(min(map(np.min, columns))), float(max(map(np.max, columns)))
    # float32 bounds would shift every output off the decimals that rate_at_least is given.
    low, high = get_representations(low)[0], get_representations(high)[0]
    if low == high:
        raise DataError(
            f"every prediction and label is {format_number(low)}, which leaves nothing to decide."
        )
    grid = np.linspace(low, high, size)
    if "log_loss" in loss_names and (low <= 0 or high >= 1):
        low, high = max(low, 0.0), min(high, 1.0)  # an output of 0 or 1 would have infinite loss
        grid = low + (np.arange(size) + 0.5) * (high - low) / size
    # Rounding keeps 0.3 from being printed as 0.30000000000000004.
    return np.round(grid, 11 - int(np.floor(np.log10(high - low))))


def describe_grid(grid: Floats, loss_names: set[str]) -> Note:
    """State the discretization error. Random rounding to the grid keeps means, order and parity."""
    step = float(np.diff(grid).max())
    text = (
        f"Outputs lie on a grid of {len(grid):,} values from {format_number(grid[0])} to "
        f"{format_number(grid[-1])}"
    )
    for name, error in (("squared_loss", step**2 / 4), ("absolute_loss", step / 2)):
        if name in loss_names:
            cost = f"which under parity adds at most {format_number(error, 3)} to the best {name}"
            return Note("output_grid", f"{text}, {cost}.")
    spacing = f"in steps of at most {format_number(step, 3)}; a finer grid shows what that costs"
    return Note("output_grid", f"{text}, {spacing}.")
