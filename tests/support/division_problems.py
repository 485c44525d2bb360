"""Small random divisions, with enumerated allocations and reference fairness criteria.

Allocations are arrays indexed [allocation, agent, item].
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

import fairopt as fo
from tests.support import enumeration
from tests.support.enumeration import TOLERANCE, create_equality_slacks, is_satisfied

AGENTS, ITEMS = ["Ann", "Bo", "Cy"], list("abcdef")


@dataclass(frozen=True)
class Problem:
    """Agents and items are given by index. Ranges are (minimum, maximum)."""

    values: np.ndarray
    capacity: list[tuple[int, int]] | None = None
    copies: list[tuple[int, int]] | None = None
    entitlements: list[int] | None = None
    forbidden: list[tuple[int, int]] = field(default_factory=list)
    clashes: list[list[int]] = field(default_factory=list)
    categories: list[tuple[list[int], tuple[int, int]]] = field(default_factory=list)
    divisible: list[int] = field(default_factory=list)
    leftovers: bool = False

    @property
    def table(self) -> pd.DataFrame:
        agents, items = self.values.shape
        return pd.DataFrame(self.values, AGENTS[:agents], ITEMS[:items])

    def create_decision(self, **payments) -> fo.Division:
        def get_item_names(items):
            return [ITEMS[item] for item in items]

        categories = {
            f"kind {k}": (get_item_names(c), span) for k, (c, span) in enumerate(self.categories)
        }
        return fo.Division(
            capacity=self.capacity and dict(zip(AGENTS, self.capacity, strict=False)),
            copies=dict(zip(ITEMS, self.copies, strict=False)) if self.copies else 1,
            entitlements=self.entitlements and dict(zip(AGENTS, self.entitlements, strict=False)),
            forbidden=[(AGENTS[agent], ITEMS[item]) for agent, item in self.forbidden],
            clashes=[get_item_names(clash) for clash in self.clashes],
            categories=categories or None,
            divisible=get_item_names(self.divisible),
            leftovers=self.leftovers,
            **payments,
        )

    @cached_property
    def weights(self) -> np.ndarray:
        return np.array(self.entitlements or [1] * len(self.values), float)

    @cached_property
    def valuations(self) -> np.ndarray:
        valuations = self.values.astype(float)
        for pair in self.forbidden:
            valuations[pair] = 0
        return valuations

    @cached_property
    def is_indivisible(self) -> np.ndarray:
        return ~np.isin(range(self.values.shape[1]), self.divisible)

    @cached_property
    def holders(self) -> np.ndarray:
        """The minimum and maximum number of holders of each item."""
        return np.array(self.copies or [(0 if self.leftovers else 1, 1)] * len(self.is_indivisible))

    @cached_property
    def total_values(self) -> np.ndarray:
        return self.valuations @ self.holders[:, 1]

    def is_allowed(self, allocations: np.ndarray) -> np.ndarray:
        def is_within_ranges(counts, ranges):
            minimum, maximum = np.transpose(ranges)
            return is_satisfied(counts - minimum) & is_satisfied(maximum - counts)

        allowed = is_within_ranges(allocations.sum(axis=1), self.holders)
        allowed &= is_within_ranges(allocations, (0, 1)).all(axis=1)
        allowed &= np.isin(allocations[:, :, self.is_indivisible], (0, 1)).all(axis=(1, 2))
        limits = [(self.is_indivisible, self.capacity)] if self.capacity else []
        for items, ranges in [*limits, *self.categories, *((c, (0, 1)) for c in self.clashes)]:
            allowed &= is_within_ranges(allocations[:, :, items].sum(axis=2), ranges)
        for agent, item in self.forbidden:
            allowed &= allocations[:, agent, item] == 0
        return allowed

    @cached_property
    def allocations(self) -> np.ndarray:
        """Divisible items are allocated whole; fractional splits are mixtures of these."""
        subsets = list(product((0, 1), repeat=len(self.values)))
        options = [
            [s for s in subsets if minimum <= sum(s) <= maximum]
            for minimum, maximum in self.holders
        ]
        every = np.array(list(product(*options)), float).transpose(0, 2, 1)
        return every[self.is_allowed(every)]

    def compute_item_values(self, allocations: np.ndarray) -> np.ndarray:
        """Return i's value of j's share of each item, indexed [allocation, i, j, item]."""
        return self.valuations[None, :, None, :] * allocations[:, None]

    def compute_bundle_values(self, held: np.ndarray) -> np.ndarray:
        """Return i's value of the best subset of j's bundle that i may hold: [allocation, i, j]."""
        if not self.capacity or len(set(self.capacity)) == 1:
            return held.sum(axis=3)
        fits = np.arange(len(self.is_indivisible)) < np.array(self.capacity)[:, 1:]
        return (-np.sort(-held, axis=3) * fits[None, :, None, :]).sum(axis=3)

    def compute_utilities(self, allocations: np.ndarray) -> np.ndarray:
        return (self.valuations * allocations).sum(axis=-1)

    def scale_by_entitlement(self, bundle_values: np.ndarray) -> np.ndarray:
        return bundle_values * self.weights[:, None] / self.weights

    def compute_envy(self, allocations: np.ndarray) -> np.ndarray:
        scaled_values = self.scale_by_entitlement(
            self.compute_bundle_values(self.compute_item_values(allocations))
        )
        return scaled_values - self.compute_utilities(allocations)[:, :, None]

    def compute_envy_after_removal(self, allocations: np.ndarray) -> np.ndarray:
        """Return envy[item, allocation, i, j]; NaN where j lacks that good, or i that chore."""
        held, own, envy = (
            self.compute_item_values(allocations),
            self.valuations * allocations,
            self.compute_envy(allocations),
        )
        after = []
        for item in np.flatnonzero(self.is_indivisible):
            rest = self.compute_bundle_values(held * (np.arange(len(self.is_indivisible)) != item))
            without_good = (
                self.scale_by_entitlement(rest) - self.compute_utilities(allocations)[:, :, None]
            )
            after.append(np.where(held[..., item] > 0, without_good, np.nan))
            chore = own[:, :, item, None]
            after.append(np.where(chore < 0, envy + chore, np.nan))
        return np.array(after)

    @cached_property
    def maximin_shares(self) -> np.ndarray:
        anywhere = replace(self, forbidden=[])
        bundles = self.scale_by_entitlement(
            self.compute_item_values(anywhere.allocations).sum(axis=3)
        )
        shares = [
            anywhere.solve_deterministic("min", terms) for terms in bundles.transpose(1, 0, 2)
        ]
        return np.array([share[0] if share else 0 for share in shares])

    def compute_slacks(self, criteria, allocations: np.ndarray) -> np.ndarray:
        parts = [CRITERIA[name][1](self, allocations) for name in criteria]
        flat = [part.reshape(len(part), np.prod(part.shape[1:])) for part in parts]
        return np.hstack([np.zeros((len(allocations), 1)), *flat])

    def find_divisible_variants(self) -> list[np.ndarray]:
        """Return masks of the allocations that differ only in their divisible items."""
        _, code = np.unique(
            self.allocations[:, :, self.is_indivisible], axis=0, return_inverse=True
        )
        return [code == value for value in np.unique(code)]

    def solve_deterministic(self, welfare: str, terms: np.ndarray, criteria=()):
        slacks = self.compute_slacks(criteria, self.allocations)
        if not self.divisible:
            return enumeration.solve_best_outcome(welfare, terms, slacks, self.weights)
        return enumeration.select_best_welfare(
            enumeration.solve_best_lottery(welfare, terms[split], slacks[split], self.weights)
            for split in self.find_divisible_variants()
            if is_satisfied(slacks[split].max(axis=0))
        )

    def solve_randomized(self, welfare: str, terms: np.ndarray, on_average=(), in_every_draw=()):
        average, each = (
            self.compute_slacks(n, self.allocations) for n in (on_average, in_every_draw)
        )
        if self.divisible:
            slacks = np.hstack(
                [average, *(each * split[:, None] for split in self.find_divisible_variants())]
            )
            return enumeration.solve_best_lottery(welfare, terms, slacks, self.weights)
        return enumeration.solve_best_lottery(
            welfare, terms[is_satisfied(each)], average[is_satisfied(each)], self.weights
        )


def create_envy_slack_function(reduce):
    def compute_slacks(problem, allocations):
        envy = problem.compute_envy(allocations)
        left = reduce.reduce(problem.compute_envy_after_removal(allocations))
        return -np.where(np.isnan(left), envy, left)

    return compute_slacks


def compute_proportionality_slacks(problem, allocations):
    shares = problem.weights / problem.weights.sum()
    return problem.compute_utilities(allocations) - shares * problem.total_values


def compute_exact_division_slacks(problem, allocations):
    fair_shares = np.outer(problem.total_values, problem.weights / problem.weights.sum())
    return create_equality_slacks(
        problem.compute_item_values(allocations).sum(axis=3) - fair_shares
    )


def compute_equitability_slacks(problem, allocations):
    parts = problem.compute_utilities(allocations) / (problem.weights * problem.total_values)
    return create_equality_slacks(np.diff(parts, axis=1))


def create_maximin_share_slack_function(fraction):
    def compute_slacks(problem, allocations):
        shares = problem.maximin_shares
        fair_shares = np.where(shares < 0, shares / fraction, shares * fraction)
        return problem.compute_utilities(allocations) - fair_shares

    return compute_slacks


# Each criterion as a requirement and as a slack function.
CRITERIA = {
    "envy-free": (lambda: fo.envy_free(), lambda problem, x: -problem.compute_envy(x)),
    "envy within 2": (
        lambda: fo.envy_free(within=2),
        lambda problem, x: 2 - problem.compute_envy(x),
    ),
    "proportional": (lambda: fo.proportional(), compute_proportionality_slacks),
    "exact": (lambda: fo.exact_division(), compute_exact_division_slacks),
    "equitable": (lambda: fo.equitable(), compute_equitability_slacks),
    "EF1": (lambda: fo.envy_free(up_to="one"), create_envy_slack_function(np.fmin)),
    "EFX": (lambda: fo.envy_free(up_to="any"), create_envy_slack_function(np.fmax)),
    "maximin share": (lambda: fo.maximin_share(), create_maximin_share_slack_function(1)),
    "3/4 maximin share": (
        lambda: fo.maximin_share(fraction=0.75),
        create_maximin_share_slack_function(0.75),
    ),
}
EX_POST_CRITERIA = {"EF1", "EFX", "maximin share", "3/4 maximin share"}


def compute_weighted_utilities(problem, allocations):
    return problem.compute_utilities(allocations) / (problem.weights / problem.weights.mean())


def compute_negated_envies(problem, allocations):
    """Self-envy is 0, so the minimum of these terms is at most 0."""
    return -problem.compute_envy(allocations).reshape(len(allocations), len(problem.values) ** 2)


def compute_negated_total_envy(problem, allocations):
    """Return one term per map from agents to envied agents; their minimum is the objective."""
    agents = np.arange(len(problem.values))
    envied_agents = np.array(list(product(agents, repeat=len(agents))))
    return -problem.compute_envy(allocations)[:, agents, envied_agents].sum(axis=2)


# Each objective as spec keywords, a welfare function and a function for its terms.
OBJECTIVES = {
    "total": (lambda: {"maximize": fo.total_value}, "sum", Problem.compute_utilities),
    "maximin": (lambda: {"maximize": fo.weighted_utility.min()}, "min", compute_weighted_utilities),
    "leximin": (
        lambda: {"maximize": fo.leximin(fo.utility)},
        "leximin",
        compute_weighted_utilities,
    ),
    "nash": (lambda: {"maximize": fo.nash(fo.utility)}, "nash", Problem.compute_utilities),
    "largest envy": (lambda: {"minimize": fo.envy.max()}, "min", compute_negated_envies),
    "total envy": (lambda: {"minimize": fo.envy.sum()}, "min", compute_negated_total_envy),
}


def generate_goods(rng, agents=3, items=5):
    """Generate correlated valuations, so that fairness constraints bind."""
    return rng.integers(0, 6, items) + rng.integers(0, 5, (agents, items))


def choose_items(rng, count, items=5):
    return rng.choice(items, count, replace=False).tolist()


SETTINGS = {
    "goods": lambda rng: Problem(generate_goods(rng)),
    "few values": lambda rng: Problem(rng.choice([0, 2, 2, 4], (2, 6))),
    "fractional values": lambda rng: Problem(generate_goods(rng) * rng.uniform(0.5, 1.5, (3, 5))),
    "chores": lambda rng: Problem(-generate_goods(rng)),
    "mixed": lambda rng: Problem(generate_goods(rng) - 4),
    "entitlements": lambda rng: Problem(
        generate_goods(rng), entitlements=rng.permutation([1, 2, 3]).tolist()
    ),
    "entitled to chores": lambda rng: Problem(generate_goods(rng, 2, 6) - 6, entitlements=[2, 1]),
    "capacity": lambda rng: Problem(generate_goods(rng), capacity=[(1, 2)] * 3),
    "uneven capacity": lambda rng: Problem(generate_goods(rng), capacity=[(0, 1), (0, 2), (1, 4)]),
    "copies": lambda rng: Problem(
        generate_goods(rng, 3, 4), copies=[(2, 2), (1, 1), (1, 2), (2, 3)]
    ),
    "forbidden": lambda rng: Problem(
        generate_goods(rng), forbidden=list(enumerate(choose_items(rng, 3)))
    ),
    "clashes": lambda rng: Problem(
        generate_goods(rng),
        clashes=[choose_items(rng, 2), choose_items(rng, 2), choose_items(rng, 3)],
    ),
    "categories": lambda rng: Problem(
        generate_goods(rng),
        categories=[(choose_items(rng, 3), (0, 1)), (choose_items(rng, 4), (1, 2))],
    ),
    "leftovers": lambda rng: Problem(generate_goods(rng, 3, 4), leftovers=True),
    "divisible": lambda rng: Problem(generate_goods(rng, 2, 4), divisible=choose_items(rng, 1, 4)),
}


def generate_division_problem(setting: str, rng: np.random.Generator) -> Problem:
    """Generate a problem in which every agent's total value is nonzero, as equitability needs."""
    while True:
        problem = SETTINGS[setting](rng)
        if (abs(problem.total_values) > TOLERANCE).all():
            return problem
