"""How often `check_requirements` calls a rule broken on a batch from an unchanged population.

Usage: python -m benchmarks.false_alarms
"""

import fairopt as fo
from benchmarks.coverage import KINDS, POPULATIONS, draw_sample

FIT_COUNT, FIT_SIZE, BATCH_SIZES = 200, 2_000, (200, 2_000, 4_000)
CELLS = [
    ("2 groups", "parity 0.05"),
    ("2 groups", "parity 0.1, score only"),
    ("2 groups", "recall 0.8"),
    ("2 groups", "budget"),
    ("4 groups, one of 4%", "four-fifths"),
    ("4 groups, one of 4%", "odds 0.1"),
]


def count_alarms(population_name: str, kind_name: str) -> list[int]:
    """Return the number of alarms for each batch size. Each rule gets one batch of each."""
    population, kind = POPULATIONS[population_name](), KINDS[kind_name]
    spec = fo.Spec(kind.decision, maximize=fo.accuracy, require=kind.create(0.0, FIT_SIZE))
    counts = [0] * len(BATCH_SIZES)
    for seed in range(FIT_COUNT):
        rule = fo.solve(spec, draw_sample(population, FIT_SIZE, seed, False)).rule
        for index, size in enumerate(BATCH_SIZES):
            batch = draw_sample(population, size, (index + 1) * FIT_COUNT + seed, False)
            counts[index] += (rule.check_requirements(batch)["verdict"] == "broken").any()
    return counts


if __name__ == "__main__":
    headings = " | ".join(f"{size:,} rows" for size in BATCH_SIZES)
    print(f"| Population | Requirement | {headings} |\n|---|---" + "|--:" * len(BATCH_SIZES) + "|")
    for cell in CELLS:
        rates = " | ".join(f"{count / FIT_COUNT:.1%}" for count in count_alarms(*cell))
        print(f"| {' | '.join(cell)} | {rates} |", flush=True)
