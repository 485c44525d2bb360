"""One deterministic threshold per group, against enumeration on scores with ties."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt._util.range_maximum import RangeMaximum
from fairopt.families.thresholds import branch_and_price, level_search


def generate_rows(seed, group_count):
    """Return over 100 candidate thresholds in all, so that no compact MIP is solved."""
    rng = np.random.default_rng(seed)
    row_count, score_count = 200 * group_count, {2: 80, 3: 45, 4: 28}[group_count]
    group = np.arange(row_count) % group_count if seed % 2 else rng.choice(group_count, row_count)
    score = rng.integers(score_count, size=row_count)
    label = rng.random(row_count) < (score / score_count) ** (1 + group)
    weight = rng.uniform(0.5, 2, row_count) if seed % 3 == 2 else 1.0
    return pd.DataFrame({"group": group, "score": score, "label": label * 1, "weight": weight})


def enumerate_rules(rows):
    """Return each rule's accuracy and, per group, its selection, true and false positive rates."""
    correct, rates = [], []
    for _, group in rows.groupby("group"):
        score, label, weight = (group[name].to_numpy() for name in ("score", "label", "weight"))
        selected = score >= np.append(np.unique(score), np.inf)[:, None]
        correct.append((selected == label) @ weight)
        rates.append(
            [selected @ w / w.sum() for w in (weight, weight * label, weight * (1 - label))]
        )
    accuracy = reduce(np.add.outer, correct) / rows["weight"].sum()
    return accuracy, [np.ix_(*by_group) for by_group in zip(*rates, strict=True)]


def has_parity(rates, within=0.0, ratio=1.0):
    return ratio * reduce(np.maximum, rates) - reduce(np.minimum, rates) <= within + 1e-12


CASES = {
    "gap": (fo.demographic_parity("group", within=0.05), lambda r: has_parity(r[0], 0.05)),
    "exact": (fo.demographic_parity("group"), lambda r: has_parity(r[0])),
    "ratio": (fo.demographic_parity("group", ratio=0.9), lambda r: has_parity(r[0], ratio=0.9)),
    "decreasing rate": (
        fo.parity(fo.false_negative_rate, "group", within=0.02),
        lambda r: has_parity(r[1], 0.02),
    ),
    "two levels": (
        fo.equalized_odds("group", within=0.08),
        lambda r: has_parity(r[1], 0.08) & has_parity(r[2], 0.08),
    ),
    "limit per group": (
        [fo.equal_opportunity("group", within=0.03), fo.selection_rate.by("group") <= 0.3],
        lambda r: has_parity(r[1], 0.03) & (reduce(np.maximum, r[0]) <= 0.3 + 1e-12),
    ),
}


def solve_rows(rows, require):
    decision = fo.Classification("score", "label", uses="group")
    spec = fo.Spec(decision, maximize=fo.accuracy, require=require, randomize=False)
    return fo.solve(spec, rows, weight="weight")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("seed", "group_count"), [(0, 2), (1, 2), (2, 2), (3, 3), (5, 3), (6, 4)])
def test_level_search_matches_enumeration(monkeypatch, case, seed, group_count):
    monkeypatch.delattr(branch_and_price, "BranchAndPrice")
    if seed % 2:
        monkeypatch.setattr(level_search, "_MAX_WINDOWS_PER_BATCH", 30)
    rows, (require, is_feasible) = generate_rows(seed, group_count), CASES[case]
    accuracy, rates = enumerate_rules(rows)
    solution = solve_rows(rows, require)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(accuracy[is_feasible(rates)].max(), abs=1e-10)
    assert solution.rule.is_deterministic


def test_overall_limit_matches_enumeration():
    rows = generate_rows(1, 2)
    accuracy, rates = enumerate_rules(rows)
    is_feasible = has_parity(rates[0], 0.05) & (sum(rates[0]) / 2 <= 0.2 + 1e-12)
    require = [fo.demographic_parity("group", within=0.05), fo.selection_rate <= 0.2]
    assert solve_rows(rows, require).objective == pytest.approx(accuracy[is_feasible].max())


def test_independent_strata_are_solved_separately():
    strata = [generate_rows(seed, 2).assign(stratum=seed) for seed in (0, 1, 3, 4, 6)]
    expected = [
        accuracy[has_parity(rates[0], 0.05)].max()
        for accuracy, rates in map(enumerate_rules, strata)
    ]
    spec = fo.Spec(
        fo.Classification("score", "label", uses=["group", "stratum"]),
        maximize=fo.accuracy,
        require=fo.parity(fo.selection_rate, "group", given="stratum", within=0.05),
        randomize=False,
    )
    solution = fo.solve(spec, pd.concat(strata, ignore_index=True))
    assert solution.objective == pytest.approx(np.mean(expected))


def test_unattainable_level_is_infeasible():
    rate = fo.selection_rate.by("group")
    require = [fo.demographic_parity("group"), rate >= 0.2, rate <= 0.8]
    with pytest.raises(fo.Infeasible):
        solve_rows(generate_rows(2, 2), require)


@pytest.mark.parametrize("length", [1, 15, 16, 17, 64, 1000])
def test_range_maximum_matches_slices(length):
    rng = np.random.default_rng(length)
    values = rng.integers(length, size=length).astype(float)
    starts, lasts = np.sort(rng.integers(length, size=(2, 500)), axis=0)
    indices = RangeMaximum(values).find_argmax(starts, lasts + 1)
    assert ((starts <= indices) & (indices <= lasts)).all()
    expected = [values[start : last + 1].max() for start, last in zip(starts, lasts, strict=True)]
    assert values[indices].tolist() == expected
