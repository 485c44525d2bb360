"""How often rules solved with `confidence=0.95` break a requirement in the population.

Usage: python -m benchmarks.coverage [--fits N] [--only TEXT]

Each cell draws samples from a finite population, on which a rule's true figures are exact. It
compares the calibrated guarantee with a plain solve, and with a plain normal margin: the limit
tightened by the `drift` of the plain rule, which is 1.96 standard errors for one comparison. The
p-value is that of a one-sided binomial test that the calibrated rule is broken over 5% of the time.
"""

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import fairopt as fo
from benchmarks import datasets

CONFIDENCE = 0.95
_POPULATION_SIZE = 100_000
_FEATURES = ["score", "proxy", "noise"]
BY_GROUP = fo.Classification("score", "label", uses="group")
SCORE_ONLY = fo.Classification("score", "label")
ADJUSTED = fo.Classification("score", "label", adjust_by=["proxy", "noise"])
LOGISTIC = fo.Classification(label="label", learner=LogisticRegression(), features=_FEATURES)
TREE = fo.Classification(
    label="label", learner=DecisionTreeClassifier(max_depth=5), features=_FEATURES
)


@cache
def simulate_population(shares: tuple[float, ...], intercept: float = -0.4) -> pd.DataFrame:
    """Return people with a calibrated score, whose base rate falls from group to group."""
    generator = np.random.default_rng(0)
    group = generator.choice(len(shares), _POPULATION_SIZE, p=shares)
    logits = intercept + 0.6 - 1.2 * group / (len(shares) - 1)
    score = special.expit(logits + 1.5 * generator.standard_normal(_POPULATION_SIZE))
    people = pd.DataFrame(
        {
            "group": group,
            "score": score,
            "label": 1 * (generator.random(_POPULATION_SIZE) < score),
            "amount": generator.lognormal(0, 0.8, _POPULATION_SIZE),
            "region": generator.integers(0, 3, _POPULATION_SIZE),
        }
    )
    # Features for rules that do not read the group. `proxy` reveals it in part.
    proxy = 1.5 * group + generator.standard_normal(_POPULATION_SIZE)
    return people.assign(proxy=proxy, noise=generator.standard_normal(_POPULATION_SIZE))


@cache
def load_adult() -> pd.DataFrame:
    people = datasets.read_adult()
    model = make_pipeline(StandardScaler(), LogisticRegression())
    features, label = people.drop(columns=["group", "target"]), people["target"].astype(int)
    score = model.fit(features, label).predict_proba(features)[:, 1]
    return pd.DataFrame({"group": people["group"], "score": score, "label": label})


@cache
def load_compas() -> pd.DataFrame:
    counts = pd.read_csv(Path(__file__).parents[1] / "examples" / "compas_counts.csv")
    people = counts.loc[counts.index.repeat(counts["people"])]
    people = people[people["race"].isin(["African-American", "Caucasian", "Hispanic", "Other"])]
    return pd.DataFrame(
        {
            "group": pd.factorize(people["race"])[0],
            "score": people["decile_score"].to_numpy(),
            "label": people["two_year_recid"].to_numpy(),
        }
    )


POPULATIONS: dict[str, Callable[[], pd.DataFrame]] = {
    "2 groups": lambda: simulate_population((0.6, 0.4)),
    "2 groups, rare label": lambda: simulate_population((0.6, 0.4), -3.8),
    "4 groups, one of 4%": lambda: simulate_population((0.46, 0.3, 0.2, 0.04)),
    "8 groups, two of 1%": lambda: simulate_population((0.3, 0.2, 0.2, 0.1, 0.1, 0.08, 0.01, 0.01)),
    "Adult by sex": load_adult,
    "COMPAS, 4 races": load_compas,
}


class PopulationFigures:
    """The true figures of a rule, computed without fairopt's evaluator."""

    def __init__(self, population: pd.DataFrame, rule: fo.Rule) -> None:
        self.people = population
        self.selected = rule.probabilities(population)[1].to_numpy()
        self.label, self.group = population["label"].to_numpy(), population["group"].to_numpy()
        self.accuracy = np.where(self.label, self.selected, 1 - self.selected).mean()

    def compute_rates(
        self, among: np.ndarray | None = None, codes: np.ndarray | None = None
    ) -> np.ndarray:
        codes = self.group if codes is None else codes
        selected = self.selected if among is None else self.selected * among
        return np.bincount(codes, selected) / np.bincount(codes, among)

    def compute_subgroup_gap(self) -> float:
        region = self.people["region"].to_numpy()
        rates = [self.compute_rates(codes=c) for c in (self.group, region, 3 * self.group + region)]
        return np.abs(np.concatenate(rates) - self.selected.mean()).max()


@dataclass(frozen=True)
class RequirementKind:
    """`create(margin, row_count)` is the requirement, and `compute_excess` its true violation."""

    create: Callable[[float, int], fo.Requirement]
    compute_excess: Callable[[PopulationFigures], float]
    decision: fo.Classification = BY_GROUP
    is_weighted: bool = False


def _create_parity(within: float, **options: object) -> RequirementKind:
    return RequirementKind(
        lambda margin, _: fo.demographic_parity("group", within=max(within - margin, 0)),
        lambda true: np.ptp(true.compute_rates()) - within,
        **options,
    )


KINDS = {
    "parity 0.05": _create_parity(0.05),
    "parity 0.1": _create_parity(0.1),
    "parity 0.1, score only": _create_parity(0.1, decision=SCORE_ONLY),
    "parity 0.1, adjust_by": _create_parity(0.1, decision=ADJUSTED),
    "parity 0.1, logistic learner": _create_parity(0.1, decision=LOGISTIC),
    "parity 0.1, tree learner": _create_parity(0.1, decision=TREE),
    "parity 0.1, weights": _create_parity(0.1, is_weighted=True),
    "opportunity 0.1": RequirementKind(
        lambda margin, _: fo.equal_opportunity("group", within=max(0.1 - margin, 0)),
        lambda true: np.ptp(true.compute_rates(true.label)) - 0.1,
    ),
    "odds 0.1": RequirementKind(
        lambda margin, _: fo.equalized_odds("group", within=max(0.1 - margin, 0)),
        lambda true: max(np.ptp(true.compute_rates(y)) for y in (true.label, 1 - true.label)) - 0.1,
    ),
    "four-fifths": RequirementKind(
        lambda margin, _: fo.demographic_parity("group", ratio=min(0.8 + margin, 1), favourable=1),
        lambda true: 0.8 * true.compute_rates().max() - true.compute_rates().min(),
    ),
    "precision 0.75": RequirementKind(
        lambda margin, _: fo.precision >= 0.75 + margin,
        lambda true: (true.selected * (0.75 - true.label)).mean(),
    ),
    "recall 0.8": RequirementKind(
        lambda margin, _: fo.true_positive_rate.by("group") >= min(0.8 + margin, 1),
        lambda true: 0.8 - true.compute_rates(true.label).min(),
    ),
    "false positives 0.01": RequirementKind(
        lambda margin, _: fo.false_positive_rate.by("group") <= max(0.01 - margin, 0),
        lambda true: true.compute_rates(1 - true.label).max() - 0.01,
    ),
    "budget": RequirementKind(
        lambda margin, row_count: fo.total("amount") <= 0.3 * row_count - margin,
        lambda true: (true.selected * true.people["amount"]).mean() - 0.3,
    ),
    "subgroups 0.1": RequirementKind(
        lambda margin, _: fo.subgroup_parity(
            fo.selection_rate, ["group", "region"], within=max(0.1 - margin, 0)
        ),
        lambda true: true.compute_subgroup_gap() - 0.1,
    ),
}

CELLS = [
    *[("2 groups", "parity 0.05", size) for size in (500, 2_000, 5_000, 50_000)],
    *[("2 groups", kind, 2_000) for kind in list(KINDS)[2:]],
    *[("2 groups", kind, 500) for kind in ("odds 0.1", "precision 0.75", "recall 0.8", "budget")],
    ("2 groups", "odds 0.1", 20_000),
    ("2 groups, rare label", "four-fifths", 2_000),
    ("2 groups, rare label", "recall 0.8", 2_000),
    ("4 groups, one of 4%", "parity 0.1", 1_000),
    ("4 groups, one of 4%", "four-fifths", 5_000),
    ("4 groups, one of 4%", "odds 0.1", 20_000),
    ("8 groups, two of 1%", "parity 0.1", 2_000),
    ("8 groups, two of 1%", "opportunity 0.1", 20_000),
    *[("Adult by sex", kind, 5_000) for kind in ("parity 0.05", "four-fifths", "odds 0.1")],
    *[("COMPAS, 4 races", kind, 5_000) for kind in ("parity 0.1", "odds 0.1")],
]


def draw_sample(
    population: pd.DataFrame, row_count: int, seed: int, is_weighted: bool
) -> pd.DataFrame:
    """Draw with replacement. A weighted sample has positives at three times their rate."""
    generator = np.random.default_rng(seed)
    if not is_weighted:
        return population.iloc[generator.integers(0, len(population), row_count)]
    odds = 1.0 + 2 * population["label"].to_numpy()
    rows = generator.choice(len(population), row_count, p=odds / odds.sum())
    return population.iloc[rows].assign(weight=1 / odds[rows])


def fit_sample(cell: tuple[str, str, int], seed: int) -> list[tuple[bool, float]]:
    """Return whether each of the three rules is broken, and its accuracy (NaN if it has none)."""
    population, kind, row_count = POPULATIONS[cell[0]](), KINDS[cell[1]], cell[2]
    sample = draw_sample(population, row_count, seed, kind.is_weighted)

    def solve_with(margin: float, confidence: float | None) -> fo.Solution | None:
        require = [kind.create(margin, row_count)]
        spec = fo.Spec(kind.decision, maximize=fo.accuracy, require=require)
        weight = "weight" if kind.is_weighted else None
        try:
            return fo.solve(spec, sample, weight=weight, confidence=confidence)
        except fo.Infeasible, fo.DataError:
            return None

    def evaluate_solution(solution: fo.Solution | None) -> tuple[bool, float]:
        if solution is None:
            return False, np.nan
        true = PopulationFigures(population, solution.rule)
        return kind.compute_excess(true) > 1e-7, true.accuracy

    plain = solve_with(0.0, None)
    normal = plain and solve_with(plain.requirements["drift"].iloc[0], None)
    return list(map(evaluate_solution, (plain, normal, solve_with(0.0, CONFIDENCE))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fits", type=int, default=400, help="samples per cell")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a regular expression that selects cells")
    arguments = parser.parse_args()
    columns = "Population | Requirement | Rows | Broken: plain | normal | calibrated | p"
    print(f"| {columns} | Accuracy: normal | calibrated | No rule |\n" + "|---" * 10 + "|")
    for cell in CELLS:
        title = f"{cell[0]} | {cell[1]} | {cell[2]:,}"
        if re.search(arguments.only, title):
            seeds = range(arguments.first_seed, arguments.first_seed + arguments.fits)
            is_broken, accuracy = np.array([fit_sample(cell, seed) for seed in seeds]).T
            rates = " | ".join(f"{rate:.1%}" for rate in is_broken.mean(axis=1))
            p_value = stats.binom.sf(is_broken[2].sum() - 1, arguments.fits, 1 - CONFIDENCE)
            means = " | ".join(f"{mean:.4f}" for mean in np.nanmean(accuracy[1:], axis=1))
            refused_count = np.isnan(accuracy[2]).sum()
            print(f"| {title} | {rates} | {p_value:.2f} | {means} | {refused_count} |", flush=True)


if __name__ == "__main__":
    main()
