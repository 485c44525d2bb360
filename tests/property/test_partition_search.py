"""The partition solver, compared with the enumeration of all allocations."""

import itertools
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from fairopt.decisions.division import maximin_shares
from fairopt.decisions.division.partition import exact_search, search, solver
from fairopt.engine import infeasibility, optimization
from fairopt.solvers.deadline import Deadline

AGENT_COUNT, ITEM_COUNT = SHAPE = 3, 7
OWNERS = np.array(list(itertools.product(range(AGENT_COUNT), repeat=ITEM_COUNT)))
INDICATORS = OWNERS[:, None, :] == np.arange(AGENT_COUNT)[:, None]  # allocation, agent, item
OBJECTIVES = {
    "total": fo.total_value,
    "maximin": fo.utility.min(),
    "leximin": fo.leximin(fo.utility),
    "nash": fo.nash(fo.utility),
}
NOTIONS = {
    "none": [],
    "EF": [fo.envy_free()],
    "EF1": [fo.envy_free(up_to="one")],
    "EFX": [fo.envy_free(up_to="any")],
    "proportional": [fo.proportional()],
    "share": [fo.maximin_share()],
    "equitable": [fo.equitable()],
}
GENERATORS = [
    lambda rng: rng.integers(1, 100, SHAPE),
    lambda rng: rng.random(SHAPE) + 0.01,
    lambda rng: np.tile(rng.integers(1, 12, ITEM_COUNT), (AGENT_COUNT, 1)),
    lambda rng: np.ceil(rng.integers(5, 60, ITEM_COUNT) * rng.uniform(0.8, 1.2, SHAPE)) / 100,
    lambda rng: rng.integers(1, 50, SHAPE) * rng.permuted(np.indices(SHAPE)[1] < 4, axis=1),
    lambda rng: rng.integers(1, 4, SHAPE),
]


@pytest.fixture(autouse=True)
def enable_small_partitions(monkeypatch):
    monkeypatch.setattr(solver, "_MIN_CELL_COUNT", 0)


def find_feasible_allocations(values, notion):
    cross = np.einsum("ig,ajg->aij", values, INDICATORS)
    own, totals = np.einsum("aii->ai", cross), values.sum(axis=1)
    if notion == "equitable":
        return np.ptp(own / totals, axis=1) < 1e-12
    if notion in ("none", "proportional", "share"):
        shares = cross.min(axis=2).max(axis=0)
        floors = {"none": -np.inf, "proportional": totals / AGENT_COUNT, "share": shares}
        return (own >= floors[notion] - 1e-12).all(axis=1)
    holds = INDICATORS[:, None] if values.sum() > 0 else INDICATORS[:, :, None]
    sizes = np.abs(values)[:, None] * holds
    smallest = np.nan_to_num(np.where(sizes > 0, sizes, np.inf).min(axis=3), posinf=0)
    removed = {"EF": 0, "EF1": sizes.max(axis=3), "EFX": smallest}[notion]
    return (cross - removed <= own[:, :, None] + 1e-12).all(axis=(1, 2))


def compute_key(utilities, objective):
    ascending = np.sort(utilities)
    keys = {
        "total": [ascending.sum()],
        "maximin": [ascending[0], ascending.sum()],
        "leximin": ascending,
        "nash": [(ascending > 0).sum(), np.log(ascending[ascending > 0]).sum()],
    }
    return tuple(np.round(keys[objective], 9))


def assert_matches_enumeration(objective, notion, seed):
    rng = np.random.default_rng([seed, len(objective), len(notion)])
    sign = 1 if objective == "nash" else rng.choice([1, -1])
    values = sign * GENERATORS[seed % len(GENERATORS)](rng)
    spec = fo.Spec(
        fo.Division(), maximize=OBJECTIVES[objective], require=NOTIONS[notion], randomize=False
    )
    utilities = (INDICATORS * values).sum(axis=2)[find_feasible_allocations(values, notion)]
    if not len(utilities):
        with pytest.raises(fo.Infeasible):
            fo.solve(spec, pd.DataFrame(values))
        return
    solution = fo.solve(spec, pd.DataFrame(values))
    attained = (solution.probabilities.to_numpy() * values).sum(axis=1)
    assert solution.status == "optimal"
    expected = max(compute_key(each, objective) for each in utilities)
    assert compute_key(attained, objective) == pytest.approx(expected, abs=1e-8)


CASES = [(*case, seed) for seed, case in enumerate(itertools.product(OBJECTIVES, NOTIONS))]


@pytest.mark.parametrize(("objective", "notion", "seed"), CASES)
def test_optimum_matches_enumeration(objective, notion, seed):
    assert_matches_enumeration(objective, notion, seed)


@pytest.mark.parametrize(("objective", "notion", "seed"), CASES)
def test_set_partitioning_improves_a_poor_incumbent(objective, notion, seed, monkeypatch):
    monkeypatch.setattr(search, "_ITERATIONS_PER_ITEM", 0)
    monkeypatch.setattr(exact_search, "_PRICING_BEAM_WIDTH", 3)
    monkeypatch.setattr(exact_search, "_MAX_GRID_SIZE", 30)
    assert_matches_enumeration(objective, notion, seed + 1)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("notion", ["EF", "EF1", "EFX"])
def test_lazy_envy_rows_match_enumeration(objective, notion, monkeypatch):
    monkeypatch.setattr(search, "_MAX_EAGER_PAIR_TERMS", 0)
    monkeypatch.setattr(search, "_MAX_ENUMERATION_CELLS", 0)
    assert_matches_enumeration(objective, notion, 3)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_unproved_shares_are_refined_on_demand(objective, monkeypatch):
    monkeypatch.setattr(maximin_shares, "_ESTIMATE_EFFORT", -1)
    for seed in (0, 1, 3):
        assert_matches_enumeration(objective, "share", seed)


def test_upper_bounds_replace_shares_that_are_hard_to_prove(monkeypatch):
    solve_program = Mock()
    monkeypatch.setattr(maximin_shares, "_solve_partition_program", solve_program)
    values = np.random.default_rng(0).random((8, 40)).round(6)
    spec = fo.Spec(
        fo.Division(), maximize=fo.total_value, require=fo.maximin_share(), randomize=False
    )
    solution = fo.solve(spec, pd.DataFrame(values))
    assert solution.status == "optimal"
    assert (
        (solution.probabilities.to_numpy() * values).sum(axis=1) >= values.sum(axis=1) / 8
    ).all()
    solve_program.assert_not_called()


def test_conflict_is_reported_when_the_repair_search_times_out(monkeypatch):
    monkeypatch.setattr(infeasibility, "_MIN_REPAIR_SECONDS", 0.0)
    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: 0.0))
    values = pd.DataFrame(np.random.default_rng(0).integers(1, 1000, (8, 40)))
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.equitable(), randomize=False)
    with pytest.raises(fo.Infeasible, match="meets 'equitable'") as raised:
        fo.solve(spec, values)
    assert "least change" not in str(raised.value)


def test_repair_search_has_a_work_limit(monkeypatch):
    monkeypatch.setattr(infeasibility, "_REPAIR_WORK", 0.0)
    monkeypatch.setattr(Deadline, "get_time", staticmethod(lambda: 0.0))
    values = pd.DataFrame(np.random.default_rng(0).integers(1, 1000, (4, 20)))
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.equitable(), randomize=False)
    with pytest.raises(fo.Infeasible, match="meets 'equitable'") as raised:
        fo.solve(spec, values)
    assert "least change" not in str(raised.value)


def test_maximin_tie_break_has_a_work_limit(monkeypatch):
    solve_mip = Mock()
    monkeypatch.setattr(solver.PartitionSolver, "_solve_mip", solve_mip)
    monkeypatch.setattr(optimization, "_TIE_BREAK_WORK", 0.01)
    rng = np.random.default_rng(1)
    values = np.ceil(rng.integers(10, 100, 60) * rng.uniform(0.8, 1.2, (12, 60)))
    spec = fo.Spec(fo.Division(), maximize=fo.utility.min(), randomize=False)
    assert fo.solve(spec, pd.DataFrame(values)).status == "optimal"
    solve_mip.assert_not_called()


@pytest.mark.parametrize("notion", ["EF", "proportional"])
def test_nash_finds_an_even_partition_of_large_identical_values(notion):
    rng, share = np.random.default_rng(0), 10**7
    values = np.diff(np.sort(rng.integers(1, share, (3, 9))), prepend=0, append=share).ravel()
    spec = fo.Spec(
        fo.Division(), maximize=OBJECTIVES["nash"], require=NOTIONS[notion], randomize=False
    )
    solution = fo.solve(spec, pd.DataFrame(np.tile(values, (3, 1))))
    assert (solution.probabilities.to_numpy() @ values).tolist() == [share] * 3


@pytest.mark.parametrize("seed", [0, 2])
def test_lottery_of_greatest_total_matches_the_best_draw(seed, monkeypatch):
    run_search = Mock(wraps=search.PartitionSearch)
    monkeypatch.setattr(solver, "PartitionSearch", run_search)
    values = GENERATORS[seed](np.random.default_rng(0))
    spec = fo.Spec(fo.Division(), maximize=fo.total_value, require=NOTIONS["EFX"])
    solution = fo.solve(spec, pd.DataFrame(values))
    totals = (INDICATORS * values).sum(axis=(1, 2))[find_feasible_allocations(values, "EFX")]
    run_search.assert_called()
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(totals.max()))
    if (values == values[0]).all():
        assert solution.probabilities.to_numpy() == pytest.approx(1 / AGENT_COUNT)
