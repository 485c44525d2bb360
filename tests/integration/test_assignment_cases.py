"""The defaults, ties, errors and persistence of assignments."""

import pickle

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main

GREEDY = fo.RankProfile("greedy")


def build_pairs(**choices):
    rows = [
        (student, project, rank)
        for student, projects in choices.items()
        for rank, project in enumerate(projects, start=1)
    ]
    return pd.DataFrame(rows, columns=["student", "project", "rank"])


def solve_ranks(pairs, parameters=frozendict(), **arguments):
    decision = fo.Assignment("student", "project", rank="rank", **parameters)
    return fo.solve(fo.Spec(decision, **(arguments or {"maximize": GREEDY})), pairs)


def get_chances(pairs, solution):
    return solution.probabilities[True].groupby([pairs["student"], pairs["project"]]).sum()


@pytest.mark.parametrize(
    "objective",
    [
        {"minimize": fo.total("rank")},
        {"minimize": fo.total("rank").by("student").max()},
        {"maximize": -fo.total("rank")},
        {"maximize": fo.RankProfile("generous")},
        {"maximize": fo.leximin(fo.utility), "randomize": False},
    ],
)
def test_last_choice_is_better_than_no_item(objective):
    pairs = build_pairs(Ada="xyz", Ben="x", Cy="y")
    chances = get_chances(pairs, solve_ranks(pairs, {"capacity": (0, 1)}, **objective))
    assert chances[chances > 0].index.tolist() == [("Ada", "z"), ("Ben", "x"), ("Cy", "y")]


@pytest.mark.parametrize(
    "objective",
    [
        {"maximize": fo.total("rank")},
        {"minimize": -fo.total("rank")},
        {"minimize": fo.total_value},
        {"maximize": fo.leximin(fo.total("rank").by("student"))},
        {"maximize": [fo.count(), fo.total("rank")]},
    ],
)
def test_maximizing_ranks_is_refused(objective):
    with pytest.raises(fo.SpecError, match="worst choices"):
        solve_ranks(build_pairs(Ada="xy", Ben="xy"), **objective)


@pytest.mark.parametrize("seed", range(3))
def test_identical_agents_have_equal_chances_in_any_row_order(seed):
    pairs = build_pairs(Ada="xyz", Ben="xyz", Cy="xyz", Di="w").sample(frac=1, random_state=seed)
    pairs["email"] = pairs["student"] + "@example.org"
    solution = solve_ranks(pairs, maximize=GREEDY, require=fo.count().by("email") <= 1)
    assert get_chances(pairs, solution).drop("Di").tolist() == pytest.approx([1 / 3] * 9)
    for _, outcome in solution.lottery:
        assert sorted(pairs["project"][outcome[True] == 1]) == list("wxyz")


def test_deterministic_ties_do_not_depend_on_row_order():
    pairs = build_pairs(Ada="xyz", Ben="xyz", Cy="xyz")
    tables = [pairs, pairs[::-1].reset_index(drop=True)]
    solutions = [solve_ranks(table, maximize=GREEDY, randomize=False) for table in tables]
    first, second = map(get_chances, tables, solutions, strict=True)
    assert first.equals(second)
    assert "3 agents tie" in str(solutions[0])


def test_requirement_on_one_agent_distinguishes_it():
    pairs = build_pairs(Ada="xy", Ben="xy")
    require = fo.utility.where(student="Ben") >= 2
    assert get_chances(pairs, solve_ranks(pairs, maximize=GREEDY, require=require))["Ben", "x"] == 1


def test_parity_of_first_choices_gives_a_lottery():
    pairs = build_pairs(Ada="xy", Ben="xwz")
    pairs["sex"] = pairs["student"].map({"Ada": "F", "Ben": "M"})
    parity = fo.parity(fo.selection_rate.where(rank=1), by="sex")
    chances = get_chances(pairs, solve_ranks(pairs, maximize=GREEDY, require=parity))
    assert chances.tolist() == pytest.approx([0.5, 0.5, 0.5, 0.5, 0])


def test_lottery_is_saved_and_loaded(tmp_path):
    pairs = build_pairs(Ada="xy", Ben="xz", Cy="yz")
    solution = solve_ranks(pairs, maximize=GREEDY, require=fo.chance <= 0.5)
    solution.save(tmp_path / "lottery.json")
    loaded = fo.load(tmp_path / "lottery.json")
    assert all(loaded.draw(seed).equals(solution.draw(seed)) for seed in range(4))
    assert str(pickle.loads(pickle.dumps(solution.spec))) == str(solution.spec)


def test_command_draws_named_pairs_from_a_saved_lottery(tmp_path):
    pairs = build_pairs(Ada="xy", Ben="xy")
    solution = solve_ranks(pairs)
    solution.save(tmp_path / "lottery.json")
    arguments = ["decide", tmp_path / "lottery.json", "--seed", 3, "-o", tmp_path / "drawn.csv"]
    result = CliRunner().invoke(main, list(map(str, arguments)))
    expected = solution.get_assignments(3)[["student", "project"]].to_numpy().tolist()
    assert (
        pd.read_csv(tmp_path / "drawn.csv")[["student", "project"]].to_numpy().tolist() == expected
    )
    assert f"Ada: {expected[0][1]}" in result.output


def test_lottery_matches_reordered_rows_by_pair():
    pairs = build_pairs(Ada="xy", Ben="yx")
    solution = solve_ranks(pairs)
    assert solution.measure(fo.total("rank"), pairs[::-1].reset_index(drop=True)) == 2
    with pytest.raises(fo.DataError, match="only to the pairs"):
        solution.measure(fo.total("rank"), build_pairs(Ada="xy", Cy="yx"))


def test_column_of_ranks_is_refused_as_values():
    with pytest.raises(fo.SpecError, match="higher rank number as better"):
        fo.Assignment("student", "project", value="Rank")


def test_exported_mip_has_the_same_optimum():
    pairs = build_pairs(Ada="xy", Ben="xy", Cy="yx")
    decision = fo.Assignment("student", "project", rank="rank", item_capacity=3, min_item_size=2)
    model = fo.to_pyomo(fo.Spec(decision, minimize=fo.total("rank")), pairs)
    pyo.SolverFactory("highs").solve(model)
    assert pyo.value(next(model.component_data_objects(pyo.Objective))) == pytest.approx(4)


def test_complete_mapping_may_name_an_unlisted_item():
    parameters = {"item_capacity": {"x": 2, "y": 1, "z": 5}, "clashes": [("x", "z")]}
    assert solve_ranks(build_pairs(Ada="xy", Ben="xy"), parameters).objective == 2


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"item_capacity": {"xx": 2}}, "names 'xx', which is no item"),
        ({"item_capacity": {"x": 1, "y": 1, "z": (1, 2)}}, "'z', which is in no pair"),
        ({"capacity": {"Adda": 2}}, "names 'Adda', which is no agent"),
        ({"clashes": [("x", "q")]}, "names 'q', which is no item"),
        ({"min_item_size": 2}, "which has a capacity of 1"),
    ],
)
def test_parameters_must_fit_the_pairs(parameters, message):
    with pytest.raises(fo.DataError, match=message):
        solve_ranks(build_pairs(Ada="xy", Ben="xy"), parameters)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("project", "x", "'Ada' and 'x' is listed more than once"),
        ("project", None, "missing values"),
        ("rank", np.nan, "missing ranks"),
        ("rank", 0, "not positive integers"),
        ("rank", 1.5, "not positive integers"),
    ],
)
def test_invalid_pair_is_reported_with_its_index(column, value, message):
    pairs = build_pairs(Ada="xy", Ben="xy").astype({"rank": float})
    pairs.loc[1, column] = value
    with pytest.raises(fo.DataError, match=f"{message}.*index 1"):
        solve_ranks(pairs)


@pytest.mark.parametrize("preferences", [{}, {"rank": "rank", "value": "value"}])
def test_exactly_one_preference_column_is_required(preferences):
    with pytest.raises(fo.SpecError, match="exactly one of"):
        fo.Assignment("student", "project", **preferences)


@pytest.mark.parametrize(
    "decision", [fo.Assignment("student", "project", value="score"), fo.Selection(size=1)]
)
def test_rank_profile_requires_ranks(decision):
    with pytest.raises(fo.SpecError, match="an Assignment"):
        fo.solve(fo.Spec(decision, maximize=GREEDY), build_pairs(Ada="xy").assign(score=1))


def test_headline_describes_the_rank_profile():
    solution = solve_ranks(build_pairs(a="xy", b="xz"), maximize=fo.RankProfile("generous"))
    assert str(solution).startswith(
        "Optimal: RankProfile('generous'), the fewest at the worst ranks (2 assigned)."
    )


def test_fractional_limit_on_every_draw_needs_no_column_generation(monkeypatch):
    monkeypatch.delattr("fairopt.families.allocations.family._generate_columns")
    require = [fo.total("rank").where(rank=1) <= 1.5, fo.chance <= 0.9]
    solution = solve_ranks(build_pairs(a="xy", b="zw"), maximize=GREEDY, require=require)
    assert solution.objective == pytest.approx(1)


def test_repair_of_a_limit_on_every_draw_is_an_integer():
    require = {"limit": fo.count().where(rank=1) <= 0, "chance": fo.chance <= 0.5}
    with pytest.raises(fo.Infeasible) as caught:
        solve_ranks(build_pairs(a="xy", b="zw", c="uv"), maximize=GREEDY, require=require)
    assert {"limit": 2} in caught.value.repairs


@pytest.mark.parametrize("measure", [fo.utility, fo.chance.where(rank=1)])
def test_parity_compares_the_means_of_groups_of_different_sizes(measure):
    pairs = build_pairs(a="xp", b="xq", c="yr", d="ys", e="zt")
    pairs["sex"] = np.where(pairs["student"].isin(["a", "b"]), "F", "M")
    solution = solve_ranks(pairs, maximize=GREEDY, require=fo.parity(measure, by="sex"))
    first_choices = solution.probabilities[True][pairs["rank"] == 1].groupby(pairs["sex"]).mean()
    assert first_choices.to_dict() == pytest.approx({"F": 0.5, "M": 0.5})
    assert not solution.requirements["not_covered"].any()


def test_complete_quotas_may_name_an_absent_group():
    pairs = build_pairs(a="xy", b="xz")
    counts, quotas = fo.count().by("project"), {"x": 0, "y": 1, "z": 1, "unchosen": 1}
    assert solve_ranks(pairs, maximize=GREEDY, require=counts <= quotas).objective == 0
    for requirement in (counts >= quotas, counts <= {"x": 0, "unchosen": 1}):
        with pytest.raises(fo.DataError, match="unchosen"):
            solve_ranks(pairs, maximize=GREEDY, require=requirement)


def test_agents_outside_a_filter_are_not_listed_as_uncovered():
    pairs = build_pairs(a="xy", b="xz").assign(year=[1, 1, 2, 2])
    solution = solve_ranks(pairs, maximize=GREEDY, require=fo.utility.where(year=2) >= 2)
    assert not solution.requirements["not_covered"].any()
