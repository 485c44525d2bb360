"""Edge cases of panel selection."""

import pandas as pd
import pytest

import fairopt as fo
from tests.support.redraw import redraw_panel
from tests.support.selection_problems import verify_panel_lottery

REGIONS = [f"region {k}" for k in range(8)]


@pytest.fixture
def pool():
    return pd.DataFrame({"region": REGIONS * 6, "gender": ["f"] * 13 + ["m"] * 35})


def create_quota(minimum, maximum, **group):
    return fo.always(fo.count().where(**group).between(minimum, maximum))


def solve_leximin(people, size, require):
    spec = fo.Spec(fo.Selection(size), maximize=fo.leximin(fo.chance), require=require)
    return fo.solve(spec, people)


def test_quotas_that_overfill_the_panel_are_named_with_the_smallest_repair(pool):
    regions = {name: fo.always(fo.count().where(region=name) >= 3) for name in REGIONS}
    with pytest.raises(fo.Infeasible) as error:
        solve_leximin(pool, 22, {**regions, "women": create_quota(8, 12, gender="f")})
    assert set(REGIONS) <= set(error.value.conflict)
    assert "women" not in error.value.conflict
    repairs = [repair for repair in error.value.repairs if set(repair) <= set(REGIONS)]
    assert repairs
    for repair in repairs:
        assert sum(3 - minimum for minimum in repair.values()) == pytest.approx(8 * 3 - 22)


def test_quota_with_minimum_above_maximum_is_rejected(pool):
    with pytest.raises(fo.SpecError):
        solve_leximin(pool, 22, [create_quota(12, 10, gender="f")])


@pytest.mark.parametrize("minimum", [0, 3])
def test_quota_on_an_absent_value_is_rejected(pool, minimum):
    with pytest.raises(fo.DataError, match="female"):
        solve_leximin(
            pool, 22, [create_quota(minimum, 12, gender="female"), create_quota(10, 12, gender="m")]
        )


def test_empty_group_in_a_complete_table_of_quotas_is_noted(pool):
    listed = [
        create_quota(10, 12, gender="f"),
        create_quota(10, 12, gender="m"),
        create_quota(0, 1, gender="other"),
    ]
    assert any("other" in note for note in solve_leximin(pool, 22, listed).notes)


@pytest.mark.parametrize("objective", ["merit", "maximin", "leximin", "nash"])
def test_people_with_the_same_attributes_have_the_same_probability(pool, objective):
    goals = {
        "merit": fo.total("merit"),
        "maximin": fo.chance.min(),
        "leximin": fo.leximin(fo.chance),
        "nash": fo.nash(fo.chance),
    }
    require = [create_quota(5, 6, gender="f"), fo.always(fo.count().by("region") <= 2)]
    spec = fo.Spec(fo.Selection(11), maximize=goals[objective], require=require)
    solution = fo.solve(spec, pool.assign(merit=1 + (pool["gender"] == "m")))
    verify_panel_lottery(solution)
    alike = solution.probabilities[True].groupby([pool["region"], pool["gender"]])
    assert (alike.max() - alike.min()).max() <= 1e-9


@pytest.mark.parametrize("objective", ["count", "leximin"])
def test_three_people_who_exclude_each_other_give_a_panel_of_one(objective):
    people = pd.DataFrame({"name": ["a", "b", "c"]})
    pairs = [fo.always(fo.count().where(name=list(pair)) <= 1) for pair in ("ab", "bc", "ac")]
    objective_option = fo.count() if objective == "count" else fo.leximin(fo.chance)
    solution = fo.solve(fo.Spec(fo.Selection(), maximize=objective_option, require=pairs), people)
    _, panels = verify_panel_lottery(solution)
    assert solution.status == "optimal"
    assert (panels.sum(axis=1) == 1).all()
    assert solution.objective == pytest.approx(1 if objective == "count" else 1 / 3)


@pytest.mark.parametrize("error", [-1e-12, 1e-12])
def test_probabilities_with_rounding_error_decompose_into_a_lottery(error):
    people = pd.DataFrame({"name": ["a", "b", "c"], "merit": [3, 2, 1]})
    thirds = fo.relax_to_expectation(fo.count().by("name").equals(1 / 3 + error))
    spec = fo.Spec(fo.Selection(1, value="merit"), maximize=fo.total_value, require=thirds)
    probabilities, panels = verify_panel_lottery(fo.solve(spec, people))
    assert (panels.sum(axis=1) == 1).all()
    assert probabilities.tolist() == pytest.approx([1 / 3] * 3)


def test_draw_can_be_repeated_from_the_published_lottery(pool, tmp_path):
    solution = solve_leximin(pool, 22, [create_quota(10, 12, gender="f")])
    fo.write_lottery(solution, tmp_path / "lottery.csv")
    for seed in range(20):
        expected = set(map(str, pool.index[solution.draw(seed)[True] == 1]))
        assert redraw_panel(tmp_path / "lottery.csv", seed) == expected
