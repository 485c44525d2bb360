"""Groups a division by agent and item, which is finer than its dataset's row per agent."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd

from fairopt._util.arrays import Ints
from fairopt.data.dataset import Dataset, Grouping
from fairopt.spec.atoms import AGENT, PERSON

_ITEM = "item"


@dataclass(frozen=True, eq=False)
class CellGrouping(Grouping):
    """A group per agent and item, in row-major order, over a dataset with a row for each."""

    cell_agents: Ints

    @override
    def map_to_coarser(self, coarser: Grouping) -> Ints:
        if coarser.dataset is self.dataset:
            return super().map_to_coarser(coarser)
        return coarser.pattern_groups[self.cell_agents]


class AgentDataset(Dataset):
    """A row and a pattern per agent of `values`. The axis of `fo.chance` groups by cell."""

    def __init__(self, values: pd.DataFrame) -> None:
        names = pd.Series(values.index.tolist(), values.index, dtype=object)
        super().__init__(names.to_frame(AGENT), [AGENT])
        self._items = pd.Series(values.columns.tolist(), dtype=object)

    @override
    def get_grouping(self, names: Iterable[str]) -> Grouping:
        columns = tuple(names)
        return self._cells if PERSON in columns else super().get_grouping(columns)

    @cached_property
    def _cells(self) -> CellGrouping:
        agents, items = np.divmod(np.arange(self.row_count * len(self._items)), len(self._items))
        names = self.frame[AGENT].to_numpy()[np.argsort(self.pattern_codes)]
        frame = pd.DataFrame({AGENT: names[agents], _ITEM: self._items.to_numpy()[items]})
        cells = Dataset(frame, [AGENT, _ITEM])
        pattern_groups = np.argsort(cells.pattern_codes)
        return CellGrouping(cells, (AGENT, _ITEM), pattern_groups, len(frame), agents)
