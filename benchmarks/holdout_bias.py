"""A learner's requirement on the holdout and in the population, averaged over samples.

Usage: python -m benchmarks.holdout_bias [--fits N]

The reference is the optimum on the holdout, which `solve` then corrects for its selection bias.
"""

import argparse
from itertools import product

import numpy as np
import pandas as pd
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import fairopt as fo
from fairopt.engine.binding import bind_spec, create_backend
from fairopt.engine.generalization.debiasing import remove_selection_bias
from fairopt.engine.infeasibility import solve_or_explain
from fairopt.spec.decision import BindOptions

FEATURES = list("abcde")
LEARNERS = {
    "Logistic": LogisticRegression(),
    "Tree": DecisionTreeClassifier(max_depth=5, min_samples_leaf=10),
}
REQUIREMENTS = {
    "Ratio of 0.8": (fo.demographic_parity("g", ratio=0.8, favourable=1), np.divide),
    "Gap of 0": (fo.demographic_parity("g", within=0), lambda low, high: high - low),
}


def generate_people(row_count: int, seed: int) -> pd.DataFrame:
    generator = np.random.default_rng(seed)
    group = generator.random(row_count) < 0.4
    features = generator.normal(size=(row_count, 5)) + np.outer(group, [0.8, 1.2, 0, 0, 0])
    label = generator.random(row_count) < special.expit(features @ [1.3, 0.5, 0.7, 0, 0] - 1.2)
    return pd.DataFrame(features, columns=FEATURES).assign(g=group, y=1 * label)


def measure_rules(spec: fo.Spec, sample: pd.DataFrame, population: pd.DataFrame) -> np.ndarray:
    """Return both groups' true rates and the accuracy, before and after the correction."""
    problem, context = bind_spec(spec, sample, create_backend(None, None), BindOptions())
    optimum, figures = solve_or_explain(spec, problem, context), []
    for verified in (optimum, remove_selection_bias(spec, optimum)):
        selected = verified.policy.probabilities(population)[1]
        accuracy = selected.where(population["y"] == 1, 1 - selected).mean()
        figures.append([*selected.groupby(population["g"]).mean(), accuracy])
    return np.array(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--fits", type=int, default=80, help="samples per row of the table")
    seeds, population = range(parser.parse_args().fits), generate_people(30_000, 10**6)
    print("| Requirement | Learner | In the population | Accuracy |\n|---|---|--:|--:|")
    for name, learner in product(REQUIREMENTS, LEARNERS):
        requirement, compare_rates = REQUIREMENTS[name]
        decision = fo.Classification(learner=LEARNERS[learner], features=FEATURES, label="y")
        spec = fo.Spec(decision, maximize=fo.accuracy, require=requirement)
        figures = [measure_rules(spec, generate_people(2000, seed), population) for seed in seeds]
        low, high, accuracy = np.array(figures).T
        cells = (
            "{1:.3f} / {0:.3f}".format(*each.mean(axis=1))
            for each in (compare_rates(low, high), accuracy)
        )
        print(f"| {name} | {learner} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
