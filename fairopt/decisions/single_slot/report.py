"""The presenter of single-slot rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, override

from fairopt._util.formatting import format_list
from fairopt.reporting.presenter import DefaultPresenter


@dataclass(frozen=True)
class SingleSlotPresenter(DefaultPresenter):
    tasks: Sequence[Any] = ()

    @override
    def describe_decision(self) -> str:
        return (
            f"A rule gives each person at most one of {format_list(self.tasks)}, by "
            f"{format_list(self.input_columns)}. A named definition that speaks of being selected "
            "applies to each in turn."
        )
