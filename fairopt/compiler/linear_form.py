"""Linear statistics compiled to coefficients, in each group of a scope."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairopt._util.arrays import Bools, Floats, Ints, sum_by
from fairopt.data.dataset import Conditions, Dataset, Feature, Grouping
from fairopt.spec.atoms import LinearStatistic

type FormTerms = Mapping[Feature, Floats]
"""Each feature's coefficients: a row per label class (or one for all), a column per action."""


@dataclass(frozen=True)
class Scope:
    """The rows that a measure covers, and the columns that split them into groups."""

    columns: tuple[str, ...] = ()
    conditions: Conditions = ()
    selected: tuple[object, ...] | None = None  # the positive actions, if the measure names them
    required: tuple[str, ...] = ()  # further columns in which a covered row must have a value
    multiplier: Feature = ()  # a factor of each row's weight, in both numerator and denominator

    def add_columns(self, columns: Sequence[str]) -> Scope:
        return replace(self, columns=tuple(dict.fromkeys((*self.columns, *columns))))

    def add_conditions(self, conditions: Conditions) -> Scope:
        return replace(self, conditions=self.conditions + conditions)

    def add_required(self, columns: Sequence[str]) -> Scope:
        return replace(self, required=tuple(dict.fromkeys((*self.required, *columns))))

    def match_patterns(self, dataset: Dataset) -> Bools:
        """Return the mask of the patterns that meet the conditions and lack no required value."""
        is_complete = dataset.match_complete((*self.columns, *self.required))
        return is_complete & dataset.match_conditions(self.conditions)


@dataclass(frozen=True, eq=False)
class GroupedLinearForm:
    """The coefficients of `atom` in each group of `scope`.

    For each feature in `terms`, a row of pattern k that gets action a adds
    `weight * feature * coefficients[label_codes[k], a] * factor[k]` to its group. `scale` bounds
    the absolute value of each group. `population` is the weight of each pattern in the denominator
    of a mean, and None for a total.
    """

    atom: LinearStatistic
    scope: Scope
    groups: Grouping
    terms: FormTerms
    label_codes: Ints
    factor: Floats
    defined: Bools
    scale: Floats
    population: Floats | None

    @property
    def name(self) -> str:
        return self.atom.name

    def expand_to_patterns(self, coefficients: Floats) -> Floats:
        return expand_to_patterns(coefficients, self.label_codes)

    def evaluate_sums(self, sum_by_action: Callable[[Feature], Floats]) -> Floats:
        """Return each group's value, given each feature's weighted sum by pattern and action."""
        by_pattern = np.zeros(len(self.factor))
        for feature, coefficients in self.terms.items():
            by_pattern += np.einsum(
                "ka,ka->k", sum_by_action(feature), self.expand_to_patterns(coefficients)
            )
        return sum_by(self.groups.pattern_groups, by_pattern * self.factor, self.groups.size)


def expand_to_patterns(coefficients: Floats, label_codes: Ints) -> Floats:
    """Return each pattern's row of `coefficients`. A single row applies to every label."""
    return coefficients if len(coefficients) == 1 else coefficients[label_codes]
