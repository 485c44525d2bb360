"""A complete formatted audit, compared with three group rates from Fairlearn's MetricFrame."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
lazy from fairlearn import metrics

import fairopt as fo
from benchmarks.classification import generate_people
from benchmarks.harness import Case, Implementation, expect_equal_quality, expect_speedup

PACKAGES = ["fairopt", "numpy", "pandas", "fairlearn"]
RATES = ["selection_rate", "true_positive_rate", "false_positive_rate"]


def generate_decisions(rows: int, text: bool = False) -> pd.DataFrame:
    people = generate_people(rows, text=text)
    return people.assign(decision=(people["score"] >= 0.5).astype(int))


def run_fairopt(people: pd.DataFrame, decision: str = "decision", **options) -> pd.DataFrame:
    audit = fo.audit(people, decision=decision, label="label", by="group", **options)
    str(audit)
    return audit.rates


def run_fairlearn(people: pd.DataFrame) -> pd.DataFrame:
    return metrics.MetricFrame(
        metrics={name: getattr(metrics, name) for name in RATES},
        y_true=people["label"],
        y_pred=people["decision"],
        sensitive_features=people["group"],
    ).by_group


def compute_rate_gaps(rates: pd.DataFrame, _: pd.DataFrame) -> dict[str, float]:
    return {f"{name} gap": rates[name].max() - rates[name].min() for name in RATES}


def generate_cases(scale: float) -> Iterator[Case]:
    rows = int(1_000_000 * scale)
    decisions, scores, peer = "fairopt, decisions", "fairopt, scores", "Fairlearn MetricFrame"
    implementations = [
        Implementation(decisions, run_fairopt, compute_rate_gaps),
        Implementation(
            scores, partial(run_fairopt, decision="score", threshold=0.5), compute_rate_gaps
        ),
        Implementation(peer, run_fairlearn, compute_rate_gaps),
    ]
    targets = [expect_speedup(decisions, peer, 50)]
    targets += [expect_equal_quality(decisions, peer, f"{name} gap", 1e-9) for name in RATES]
    for prefix, text in (("Headline", False), ("Text groups", True)):
        title = f"{prefix}: audit of {rows:,} rows in 4 groups"
        yield Case(title, partial(generate_decisions, rows, text), implementations, targets)
