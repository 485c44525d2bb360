"""The bias and coverage of `compare`'s held-out gaps, on samples from COMPAS as the population.

Run as `python -m benchmarks.held_out_gaps`.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import fairopt as fo
from benchmarks.harness import format_markdown_table

SAMPLE_COUNT = 60
SPEC = fo.Spec(fo.Classification("decile_score", "two_year_recid", "race"), maximize=fo.accuracy)
DEFINITIONS = {
    "Demographic parity": fo.demographic_parity("race"),
    "Four-fifths rule": fo.demographic_parity("race", ratio=0.8, favourable=0),
    "Equalized odds": fo.equalized_odds("race"),
}


def measure_sample(population: pd.DataFrame, rng: np.random.Generator) -> list[list[float]]:
    """Return each definition's true gap, its estimate, and whether its interval covers it."""
    size = population["people"].sum()
    sample = population.assign(people=rng.multinomial(size, population["people"] / size))
    table, rows = fo.compare(SPEC, sample, DEFINITIONS, count="people", folds=5), []
    for name, definition in DEFINITIONS.items():
        rule = fo.solve(SPEC.requiring(definition), sample, count="people").rule
        probabilities, row = rule.probabilities(population), table.loc[name]
        checked = fo.check(
            definition, population, probabilities, decision=SPEC.decision, count="people"
        )
        gap = checked["value"].iloc[0]
        is_covered = row["held_out_gap_low"] <= gap <= row["held_out_gap_high"]
        rows.append([gap, row[f"held_out {name}"], is_covered])
    return rows


if __name__ == "__main__":
    counts = pd.read_csv(Path(__file__).parents[1] / "examples" / "compas_counts.csv")
    generator = np.random.default_rng(0)
    means = np.mean([measure_sample(counts, generator) for _ in range(SAMPLE_COUNT)], axis=0)
    cells = [
        [name, f"{gap:.3f}", f"{estimate:.3f}", f"{coverage * SAMPLE_COUNT:.0f} of {SAMPLE_COUNT}"]
        for name, (gap, estimate, coverage) in zip(DEFINITIONS, means, strict=True)
    ]
    print(format_markdown_table(["Definition", "True gap", "Estimate", "Covered"], cells))
