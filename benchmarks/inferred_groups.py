"""Rules that read a predicted group, compared with OxonFair's three inferred-group modes.

The suite times one fit from precomputed scores. `python -m benchmarks.inferred_groups` prints the
test accuracy of each method at an equal test gap.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
lazy import oxonfair
lazy from sklearn.ensemble import HistGradientBoostingClassifier

import fairopt as fo
from benchmarks.datasets import DATA_DIRECTORY, read_adult, read_compas
from benchmarks.harness import Case, Implementation, expect_speedup

PACKAGES = ["fairopt", "numpy", "pandas", "scikit-learn", "oxonfair"]
SPLIT_COUNT = 5
LIMITS = (0.002, 0.005, 0.01, 0.02, 0.03, 0.045, 0.06, 0.08, 0.11, 0.15)
TARGET_GAPS = (0.02, 0.04, 0.06)
DEFINITIONS = {"demographic parity": fo.demographic_parity, "equalized odds": fo.equalized_odds}
READERS = {
    "Adult": lambda: pd.concat([read_adult(part=part) for part in ("data", "test")]).fillna(0),
    "COMPAS": read_compas,
}

type Predictor = Callable[[pd.DataFrame], np.ndarray]


def generate_split(dataset: str, seed: int) -> list[pd.DataFrame]:
    """Fit both models on half the rows, and return two scored quarters: validation and test."""
    people = READERS[dataset]().sample(frac=1, random_state=seed).reset_index(drop=True)
    features, half = people.drop(columns=["group", "target"]).to_numpy(), len(people) // 2
    scored = people.loc[half:, ["group", "target"]].astype(int)
    for output, column in {"score": "target", "p_group": "group"}.items():
        model = HistGradientBoostingClassifier(max_depth=4, early_stopping=True, random_state=seed)
        model.fit(features[:half], people[column][:half])
        scored[output] = model.predict_proba(features[half:])[:, 1]
    return [scored[: len(scored) // 2], scored[len(scored) // 2 :]]


def fit_fairopt(
    randomize: bool, definition: str, limits: Sequence[float], people: pd.DataFrame
) -> Iterator[Predictor]:
    decision = fo.Classification("score", "target", adjust_by="p_group")
    for limit in limits:
        require = DEFINITIONS[definition]("group", within=limit)
        spec = fo.Spec(decision, maximize=fo.accuracy, require=require, randomize=randomize)
        rule = fo.solve(spec, people).rule
        yield lambda rows, rule=rule: rule.probabilities(rows.drop(columns="group"))[1].to_numpy()


def fit_oxonfair(
    mode: bool | str, definition: str, limits: Sequence[float], people: pd.DataFrame
) -> Iterator[Predictor]:
    """Each predictor is valid until the next is requested, since they share one frontier."""
    metrics, columns = oxonfair.group_metrics, ["score", "p_group"]
    is_parity = definition == "demographic parity"
    constraint = metrics.demographic_parity if is_parity else metrics.equalized_odds_max
    model = oxonfair.FairPredictor(
        lambda rows: np.column_stack([1 - rows[:, 0], rows[:, 0]]),
        {"data": people[columns].to_numpy(), "target": people["target"].to_numpy()},
        people["group"].to_numpy(),
        inferred_groups=lambda rows: np.column_stack([1 - rows[:, 1], rows[:, 1]]),
        use_fast=mode,
    )
    for limit in limits:
        model.fit(metrics.accuracy, constraint, limit, recompute=False)
        yield lambda rows: np.asarray(model.predict(rows[columns].to_numpy()), dtype=float)


METHODS = {
    "fairopt": partial(fit_fairopt, True),
    "fairopt, deterministic": partial(fit_fairopt, False),
    "OxonFair hybrid": partial(fit_oxonfair, "hybrid"),
    "OxonFair slow": partial(fit_oxonfair, False),
    "OxonFair fast": partial(fit_oxonfair, True),
}


def evaluate_predictor(definition: str, predict: Predictor, people: pd.DataFrame) -> dict:
    selected = pd.Series(predict(people), people.index)
    strata = people["target"] * (definition == "equalized odds")
    rates = selected.groupby([strata, people["group"]]).mean().unstack()
    accuracy = 1 - (selected - people["target"]).abs().mean()
    return {"accuracy": accuracy, "gap": np.ptp(rates.to_numpy(), axis=1).max()}


def run_method(method: str, definition: str, split: list[pd.DataFrame]) -> Predictor:
    return next(METHODS[method](definition, [0.02], split[0]))


def evaluate_on_test(definition: str, predict: Predictor, split: list[pd.DataFrame]) -> dict:
    return evaluate_predictor(definition, predict, split[1])


def generate_cases(scale: float) -> Iterator[Case]:
    for dataset, definition in product(READERS if DATA_DIRECTORY.exists() else (), DEFINITIONS):
        evaluate = partial(evaluate_on_test, definition)
        yield Case(
            f"{dataset}, {definition} within 0.02",
            partial(generate_split, dataset, 0),
            [Implementation(m, partial(run_method, m, definition), evaluate) for m in METHODS],
            [expect_speedup(m, "OxonFair hybrid", 10) for m in METHODS if m.startswith("fairopt")],
        )


def measure_curves(definition: str, splits: Sequence[list[pd.DataFrame]]) -> pd.DataFrame:
    """Return the test accuracy and gap of each method, on each split and at each limit."""
    return pd.DataFrame(
        {"method": method, "split": index, "limit": limit}
        | evaluate_predictor(definition, predict, test)
        for method, fit in METHODS.items()
        for index, (validation, test) in enumerate(splits)
        for limit, predict in zip(LIMITS, fit(definition, LIMITS, validation), strict=True)
    )


def interpolate_accuracy(curves: pd.DataFrame, target_gap: float) -> pd.DataFrame:
    """Return each split's accuracy at the limit where a method's mean test gap is `target_gap`.

    The result is NaN for a method that never reaches that gap.
    """
    accuracies = {}
    for method, curve in curves.groupby("method", sort=False):
        table = curve.pivot(index="limit", columns="split", values="accuracy")
        # Of the limits with a greater mean gap than a looser limit has, only the looser is kept.
        gaps = curve.groupby("limit")["gap"].mean()
        gaps = gaps[gaps <= gaps[::-1].cummin()[::-1]]
        interpolate = partial(np.interp, target_gap, gaps.to_numpy(), left=np.nan)
        accuracies[method] = table.loc[gaps.index].apply(interpolate, raw=True)
    return pd.DataFrame(accuracies)


def print_accuracy_table() -> None:
    """Print the means, and each fairopt rule's difference from OxonFair's best mode."""
    print("| Data | Definition | Test gap |", " | ".join(METHODS), "|")
    print("|---" * (3 + len(METHODS)) + "|")
    for dataset in READERS:
        splits = [generate_split(dataset, seed) for seed in range(SPLIT_COUNT)]
        for definition in DEFINITIONS:
            curves = measure_curves(definition, splits)
            for gap in TARGET_GAPS:
                table = 100 * interpolate_accuracy(curves, gap)
                cells = table.mean().map("{:.2f}".format).replace("nan", "not reached")
                peers = table.filter(like="OxonFair").dropna(axis="columns")
                own = table.filter(like="fairopt").dropna(axis="columns")
                for method in () if peers.empty else own:
                    difference = table[method] - peers[peers.mean().idxmax()]
                    cells[method] += f" ({difference.mean():+.2f} ± {difference.sem():.2f})"
                print(f"| {dataset} | {definition} | {gap} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    print_accuracy_table()
