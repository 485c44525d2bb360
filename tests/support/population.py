"""A finite population, on which a rule's true metrics are computed exactly."""

import itertools

import numpy as np
import pandas as pd

import fairopt as fo

SCORES = np.linspace(0.02, 0.98, 25)
DECISION = fo.Classification(score="score", label="label", uses=["group"])


def create_population(groups=2):
    """Return one row per pattern, with its probability `share` and P(label = 1) as `score`."""
    people = pd.DataFrame(
        itertools.product(range(groups), SCORES, (0, 1)), columns=["group", "score", "label"]
    )
    position, score = people["group"] / (groups - 1), people["score"]
    density = np.exp((0.5 - position) * 2.4 * score) * (0.3 + (score - 0.5) ** 2 * 8)
    share = density * np.where(people["label"], score, 1 - score)
    share *= (1.2 - 0.4 * position) / share.groupby(people["group"]).transform("sum")
    return people.assign(share=share / share.sum())


def draw_sample(people, row_count, seed, weighted=False):
    """Return a count table. If `weighted`, oversample positives and high scores."""
    weight = (2 - people["label"]) * (1.5 - people["score"]) if weighted else 1.0
    probability = people["share"] / weight
    counts = np.random.default_rng(seed).multinomial(row_count, probability / probability.sum())
    return people.drop(columns="share").assign(n=counts, w=weight)[counts > 0]


def solve_sample(spec, people, rows, seed, weighted=False, **options):
    drawn = draw_sample(people, rows, seed, weighted)
    return fo.solve(spec, drawn, count="n", weight="w" if weighted else None, **options)


def compute_true_metrics(solution, people):
    selected = solution.rule.probabilities(people)[1].to_numpy()
    group, label, share = (people[name].to_numpy() for name in ("group", "label", "share"))
    wrong = np.where(label, 1 - selected, selected)

    def compute_group_means(values, among=1):
        return np.bincount(group, share * among * values) / np.bincount(group, share * among)

    rates = compute_group_means(selected)
    return {
        "accuracy": 1 - share @ wrong,
        "parity": np.ptp(rates),
        "ratio": rates.min() / rates.max(),
        "odds": max(
            np.ptp(compute_group_means(selected, label)),
            np.ptp(compute_group_means(selected, 1 - label)),
        ),
        "loss": compute_group_means(wrong).max(),
        "selection_rate": share @ selected,
        "precision": share @ (selected * label) / (share @ selected),
        "rates": rates,
    }
