"""Subsets of offers as the actions of a single slot, which makes OR and AND linear."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from math import comb
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_list, quote_value, suggest_name
from fairopt._util.size_limits import MAX_BUNDLES
from fairopt.data.dataframe_adapters import Frame
from fairopt.data.dataset import Dataset, MaskedColumn
from fairopt.decisions.single_slot.decision import SingleSlot
from fairopt.errors import DataError, SpecError
from fairopt.spec.validation import validate_actions, validate_integer


@dataclass(frozen=True, eq=False, repr=False)
class Bundles:
    """A single-slot decision whose tasks are subsets of offers, as returned by `bundles`.

    Attributes
    ----------
    decision : SingleSlot
        The decision, with one task per bundle.
    data : DataFrame
        The input rows, with the value and eligibility columns of the bundles added.
    members : mapping
        The tuple of offers in each bundle, by bundle name.

    Examples
    --------
    >>> data = pd.DataFrame({"job_bid": [1.0], "shop_bid": [2.0]})
    >>> result = fo.bundles(fo.SingleSlot({"job": "job_bid", "shop": "shop_bid"}), data)
    >>> result.members["job+shop"]
    ('job', 'shop')
    """

    decision: SingleSlot
    data: pd.DataFrame
    members: Mapping[Any, tuple[Any, ...]]

    def with_any(self, offers: object) -> list[Any]:
        """List the bundles that contain at least one of `offers`.

        Parameters
        ----------
        offers : offer name or list of offer names

        Returns
        -------
        list
            Bundle names, for `fo.rate` or `Measure.of`.

        Raises
        ------
        SpecError
            If an offer is unknown.
        """
        return self._select_bundles(offers, any)

    def with_all(self, offers: object) -> list[Any]:
        """List the bundles that contain every one of `offers`.

        Parameters
        ----------
        offers : offer name or list of offer names

        Returns
        -------
        list
            Bundle names, for `fo.rate` or `Measure.of`.

        Raises
        ------
        SpecError
            If an offer is unknown, or `at_most` excluded every such bundle.
        """
        return self._select_bundles(offers, all)

    def _select_bundles(
        self, offers: object, quantifier: Callable[[Iterable[bool]], bool]
    ) -> list[Any]:
        required = validate_actions(offers)
        known = [name for name, subset in self.members.items() if len(subset) == 1]
        for offer in required:
            if offer not in known:
                hint = suggest_name(offer, known)
                raise SpecError(f"{quote_value(offer)} is not an offer.{hint}")
        names = [
            name
            for name, subset in self.members.items()
            if quantifier(offer in subset for offer in required)
        ]
        if not names:
            raise SpecError(f"no bundle contains all of {format_list(required)}. Raise at_most=.")
        return names

    def __repr__(self) -> str:
        return f"Bundles({format_list(self.members)})"


def bundles(offers: SingleSlot, data: Frame, *, at_most: int | None = None) -> Bundles:
    """Create a single-slot decision with one task per nonempty subset of offers.

    A bundle's value is the sum of its offers' values. A row is eligible for a bundle if it is
    eligible for each of its offers.

    Parameters
    ----------
    offers : SingleSlot
        The offers, as tasks with their value and eligibility columns.
    data : DataFrame
        The rows.
    at_most : int, optional
        The maximum number of offers in a bundle.

    Returns
    -------
    Bundles
        The new decision and the extended data. A bundle has a name such as "job+shop".

    Raises
    ------
    SpecError
        If there would be more than 63 bundles, or two with the same name.
    DataError
        If `data` already has a column that a bundle needs.

    Examples
    --------
    >>> data = pd.DataFrame({"job_bid": [1.0], "shop_bid": [2.0]})
    >>> result = fo.bundles(fo.SingleSlot({"job": "job_bid", "shop": "shop_bid"}), data)
    >>> result.with_any("job"), result.with_all(["job", "shop"])
    (['job', 'job+shop'], ['job+shop'])
    >>> result.data["value of job+shop"].tolist()
    [3.0]
    """
    members = _enumerate_bundles(offers, at_most)
    dataset = Dataset(data)
    frame = dataset.frame
    value_columns, eligible = dict(offers.values), dict(offers.eligible)
    offer_values = {
        offer: dataset.get_numeric_column(
            MaskedColumn(column, eligible[offer]) if offer in eligible else column
        )
        for offer, column in value_columns.items()
    }
    new_columns: dict[str, Any] = {}
    for name, subset in members.items():
        if len(subset) == 1:
            continue
        value_columns[name] = f"value of {name}"
        new_columns[value_columns[name]] = sum(offer_values[offer] for offer in subset)
        masks = [dataset.get_boolean_column(eligible[o]) for o in subset if o in eligible]
        if masks:
            eligible[name] = f"eligible for {name}"
            new_columns[eligible[name]] = np.logical_and.reduce(masks)
    if duplicates := [name for name in new_columns if name in frame.columns]:
        raise DataError(
            f"the data already have {format_list(duplicates)}. Drop or rename those columns."
        )
    extended = pd.concat([frame, pd.DataFrame(new_columns, frame.index)], axis=1)
    return Bundles(SingleSlot(value_columns, offers.uses, eligible), extended, frozendict(members))


def _enumerate_bundles(offers: object, at_most: int | None) -> dict[Any, tuple[Any, ...]]:
    if not isinstance(offers, SingleSlot):
        raise SpecError(f"bundles takes a fo.SingleSlot of offers, not a {type(offers).__name__}.")
    tasks = list(offers.values)
    max_size = len(tasks)
    if at_most is not None:
        max_size = min(validate_integer(at_most, "at_most=", low=1), max_size)
    sizes = range(1, max_size + 1)
    bundle_count = sum(comb(len(tasks), size) for size in sizes)
    if bundle_count > MAX_BUNDLES:
        raise SpecError(
            f"{len(tasks)} offers make {bundle_count:,} bundles, and the limit is {MAX_BUNDLES}. "
            "Use fewer offers, or limit the size of a bundle with at_most=."
        )
    subsets = (subset for size in sizes for subset in combinations(tasks, size))
    members = {s[0] if len(s) == 1 else "+".join(map(str, s)): s for s in subsets}
    if len(members) < bundle_count:
        raise SpecError("two bundles would have the same name. Rename the offers that contain '+'.")
    return members
