"""Post-processing of a score, compared with error-parity and Fairlearn.

fairopt's time includes verification on the raw rows; the peers' times are for fitting only. Peers
are imported lazily, so that they do not count in fairopt's memory.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
lazy from error_parity import RelaxedThresholdOptimizer
lazy from fairlearn.postprocessing import ThresholdOptimizer
lazy from sklearn.base import BaseEstimator

import fairopt as fo
from benchmarks.harness import (
    Case,
    Implementation,
    expect_linear_scaling,
    expect_memory_under,
    expect_no_worse,
    expect_speedup,
    expect_time_at_most,
)
lazy from models import classification as textbook

PACKAGES = ["fairopt", "numpy", "pandas", "highspy", "error-parity", "fairlearn"]


def generate_people(rows: int, groups: int = 4, text: bool = False) -> pd.DataFrame:
    """Generate continuous scores for groups that differ in size, base rate and separability."""
    rng = np.random.default_rng(0)
    sizes = np.linspace(4, 1, groups)
    group = rng.choice(groups, rows, p=sizes / sizes.sum())
    label = (rng.random(rows) < np.linspace(0.5, 0.3, groups)[group]).astype(int)
    signal = np.linspace(1.8, 1.2, groups)[group] * (label - 0.5)
    logit = rng.normal(signal + np.linspace(0.2, -0.2, groups)[group])
    if text:
        group = np.array([f"group {number}" for number in range(groups)], dtype=object)[group]
    return pd.DataFrame({"score": 1 / (1 + np.exp(-logit)), "label": label, "group": group})


def generate_weighted_people(rows: int) -> pd.DataFrame:
    return generate_people(rows).assign(weight=np.random.default_rng(1).lognormal(0, 0.5, rows))


def generate_loans(rows: int) -> pd.DataFrame:
    amount = np.random.default_rng(1).lognormal(0, 0.5, rows)
    return generate_people(rows).assign(gain=0.6 * amount, loss=-0.4 * amount)


def generate_skewed_people(rows: int) -> pd.DataFrame:
    """Generate Zipf-sized text groups and a long-tailed score that is zero in a third of rows."""
    rng = np.random.default_rng(2)
    sizes = 1 / np.arange(1, 13)
    group = rng.choice(len(sizes), rows, p=sizes / sizes.sum())
    label = (rng.random(rows) < 0.25 + 0.02 * group).astype(int)
    score = np.exp(2 * rng.normal(1.5 * label - 0.03 * group)).round(3)
    score[score < 0.7] = 0
    names = np.array([f"group {number}" for number in range(len(sizes))], dtype=object)
    return pd.DataFrame({"score": score, "label": label, "group": names[group]})


def generate_surveyed_people(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(3)
    region = rng.choice(["north", "east", "south", "west"], rows, p=[0.6, 0.25, 0.1, 0.05])
    return generate_skewed_people(rows).assign(region=region, weight=rng.lognormal(size=rows))


def evaluate_probabilities(probabilities: np.ndarray, people: pd.DataFrame) -> dict[str, float]:
    """Return the expected accuracy and equalized-odds gap of the selection `probabilities`."""
    weight = people.get("weight", pd.Series(1.0, index=people.index))
    correct = np.where(people["label"] == 1, probabilities, 1 - probabilities)
    cells = [people["group"], people["label"]]
    rates = ((weight * probabilities).groupby(cells).sum() / weight.groupby(cells).sum()).unstack()
    return {
        "accuracy": np.average(correct, weights=weight),
        "odds gap": round((rates.max() - rates.min()).max(), 9),
    }


def run_fairopt(people, uses=("group",), within=None, money=False):
    spec = fo.Spec(
        fo.Classification(score="score", label="label", uses=uses),
        maximize=fo.payoff(tp="gain", fp="loss") if money else fo.accuracy,
        require=[fo.equalized_odds(by="group", within=within)],
    )
    solution = fo.solve(spec, people, weight="weight" if "weight" in people else None)
    if solution.status != "optimal":
        raise RuntimeError(f"fairopt ended with status {solution.status!r}")
    return solution


def evaluate_fairopt(solution, people):
    return evaluate_probabilities(solution.probabilities[1].to_numpy(), people)


def run_error_parity(people):
    group = people["group"]
    # error-parity takes only groups numbered from 0.
    codes = group.to_numpy() if pd.api.types.is_integer_dtype(group) else pd.factorize(group)[0]
    optimizer = RelaxedThresholdOptimizer(predictor=np.ravel, constraint="equalized_odds")
    return optimizer.fit(people["score"].to_numpy(), people["label"].to_numpy(), group=codes)


def evaluate_error_parity(optimizer, people):
    # error-parity exposes no probabilities, so use the values that it reports.
    return {
        "accuracy": 1 - optimizer.cost(),
        "odds gap": round(optimizer.equalized_odds_violation(), 9),
    }


def run_fairlearn(people):
    class ScoreColumn(BaseEstimator):
        """An estimator whose prediction is the score column."""

        def fit(self, features, labels):
            self.fitted_ = True
            return self

        def predict(self, features):
            return features["score"].to_numpy()

    optimizer = ThresholdOptimizer(
        estimator=ScoreColumn(), constraints="equalized_odds", predict_method="predict"
    )
    return optimizer.fit(people[["score"]], people["label"], sensitive_features=people["group"])


def evaluate_fairlearn(optimizer, people):
    probabilities = optimizer._pmf_predict(people[["score"]], sensitive_features=people["group"])
    return evaluate_probabilities(probabilities[:, 1], people)


def run_textbook(people):
    model = textbook.Classification(people, "score", "label", uses=["group"])
    model.maximize(model.mean(textbook.ACCURACY))
    model.require_parity(textbook.TRUE_POSITIVE_RATE, by=["group"])
    model.require_parity(textbook.FALSE_POSITIVE_RATE, by=["group"])
    return model.solve()


def run_compare(people):
    decision = fo.Classification(score="score", label="label", uses="group")
    return fo.compare(fo.Spec(decision, maximize=fo.accuracy), people, by="group", favourable=1)


def run_five_requirements(people):
    """Solve five requirements over two attributes, with cells of very different sizes."""
    require = [
        fo.equalized_odds("group", within=0.03),
        fo.demographic_parity("region", ratio=0.9),
        fo.demographic_parity("group", within=0.1),
        fo.selection_rate <= 0.3,
        fo.precision >= 0.6,
    ]
    decision = fo.Classification("score", "label", uses=["group", "region"])
    spec = fo.Spec(decision, maximize=fo.accuracy, require=require)
    return fo.solve(spec, people, weight="weight")


def skip_quality(*_):
    return {}


def summarize_solution(solution, _):
    return {"objective": solution.objective, "proved": solution.status == "optimal"}


def run_on_first_rows(rows, run, people):
    return run(people[:rows])


FAIROPT = Implementation("fairopt", run_fairopt, evaluate_fairopt)
ERROR_PARITY = Implementation("error-parity", run_error_parity, evaluate_error_parity)
FAIRLEARN = Implementation("Fairlearn", run_fairlearn, evaluate_fairlearn)
TEXTBOOK = Implementation("textbook LP", run_textbook, lambda optimum, _: {"accuracy": optimum})


def create_comparison_case(title, create_data, baselines, *targets) -> Case:
    # 1e-7 is fairopt's optimality tolerance.
    accuracy_targets = [
        expect_no_worse("fairopt", baseline.name, "accuracy", 1e-7) for baseline in baselines
    ]
    return Case(title, create_data, [FAIROPT, *baselines], [*targets, *accuracy_targets])


def generate_cases(scale: float) -> Iterator[Case]:
    rows = round(1_000_000 * scale)
    yield create_comparison_case(
        "Small: equalized odds, 2,000 rows, 4 groups",
        partial(generate_people, 2000),
        [ERROR_PARITY, FAIRLEARN, TEXTBOOK],
        expect_speedup("fairopt", FAIRLEARN.name, factor=2),
    )
    yield create_comparison_case(
        f"Headline: equalized odds, {rows:,} rows, 4 groups",
        partial(generate_people, rows),
        [ERROR_PARITY, FAIRLEARN],
        expect_speedup("fairopt", ERROR_PARITY.name, factor=10),
    )
    yield create_comparison_case(
        f"Largest: equalized odds, {10 * rows:,} rows, 4 groups",
        partial(generate_people, 10 * rows),
        [ERROR_PARITY],
        expect_memory_under("fairopt", megabytes=1500),
    )
    yield create_comparison_case(
        f"Many groups: equalized odds, {rows:,} rows, 200 groups",
        partial(generate_people, rows, groups=200),
        [ERROR_PARITY],
    )
    yield create_comparison_case(
        f"Text groups: equalized odds, {rows:,} rows, 4 groups",
        partial(generate_people, rows, text=True),
        [ERROR_PARITY],
    )
    for size in (rows // 200, rows):
        yield create_comparison_case(
            f"Skewed: equalized odds, {size:,} rows, 12 text groups, heavy ties",
            partial(generate_skewed_people, size),
            [ERROR_PARITY, FAIRLEARN],
            *(expect_speedup("fairopt", peer.name, factor=2) for peer in (ERROR_PARITY, FAIRLEARN)),
        )
    for size in (rows // 100, rows, 10 * rows):
        yield Case(
            f"Compare: the baseline and six definitions, {size:,} rows, 4 groups",
            partial(generate_people, size),
            [
                Implementation("one solve", run_fairopt, skip_quality),
                Implementation("compare", run_compare, skip_quality),
            ],
            [expect_time_at_most("compare", "one solve", factor=2)],
        )
    for title, generate, run in [
        ("equalized odds", generate_people, run_fairopt),
        ("weights", generate_weighted_people, run_fairopt),
        ("money per row", generate_loans, partial(run_fairopt, money=True)),
        ("a group-blind rule", generate_people, partial(run_fairopt, uses=(), within=0.1)),
        (
            "five requirements, 48 skewed cells, weights",
            generate_surveyed_people,
            run_five_requirements,
        ),
    ]:
        sizes = [rows // 10, rows, 10 * rows]
        implementations = [
            Implementation(
                f"{row_count:,} rows",
                partial(run_on_first_rows, row_count, run),
                summarize_solution,
            )
            for row_count in sizes
        ]
        targets = [
            expect_linear_scaling(small.name, large.name)
            for small, large in pairwise(implementations)
        ]
        yield Case(
            f"Ten times the rows: {title}", partial(generate, sizes[-1]), implementations, targets
        )
