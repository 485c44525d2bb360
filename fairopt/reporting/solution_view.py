"""The read-only interface of a solution that reports depend on."""

from collections.abc import Sequence
from typing import Protocol

import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt.reporting.group_summary import GroupSummary
from fairopt.rules.policy import Policy
from fairopt.rules.rule import Rule
from fairopt.spec.spec import Spec


class SolutionView(Protocol):
    """The members of `Solution` that reports read. See that class for their meanings."""

    spec: Spec
    objective: float
    bound: float | None
    assured_objective: float | None
    coin_share: float
    depends_on: list[str]

    @property
    def objectives(self) -> list[float]: ...
    @property
    def status(self) -> str: ...
    @property
    def notes(self) -> Sequence[str]: ...
    @property
    def policy(self) -> Policy: ...
    @property
    def rule(self) -> Rule | None: ...
    @property
    def probabilities(self) -> pd.DataFrame: ...
    @property
    def requirements(self) -> pd.DataFrame: ...
    @property
    def group_summaries(self) -> list[GroupSummary]: ...
    @property
    def valuations(self) -> pd.DataFrame: ...
    def plot(self, ax: Axes | None = None) -> Axes: ...
    def describe_scope(self) -> list[str]: ...
