"""On small random pools, the optimum equals that of exhaustive enumeration."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models import selection as textbook
from models.leximin import solve_leximin
from tests.support.enumeration import (
    assert_attains,
    is_satisfied,
    solve_best_lottery,
    solve_best_outcome,
)
from tests.support.sampling import create_rng
from tests.support.selection_problems import (
    CONDITIONS,
    PARTIES,
    PEOPLE,
    compute_slacks,
    enumerate_feasible_panels,
    generate_pool,
    verify_panel_lottery,
)

EQUAL_WEIGHTS = np.ones(PEOPLE)
OBJECTIVES = {
    "sum": lambda: fo.total_value,
    "min": lambda: fo.chance.min(),
    "leximin": lambda: fo.leximin(fo.chance),
    "nash": lambda: fo.nash(fo.chance),
}
# The panel size, the ex ante requirements and the ex post requirements.
DESIGNS = {
    "free": (4, [], []),
    "quotas": (4, [], ["two women", "regions"]),
    "households": (4, [], ["two women", "regions", "households"]),
    "budget": (4, [], ["budget", "regions"]),
    "range of sizes": ((3, 5), [], ["budget", "households"]),
    "parity": (4, ["parity"], []),
    "parity and quotas": (4, ["parity", "budget"], ["regions", "households"]),
    "parity in every draw": (4, ["two women"], ["near parity"]),
}


def create_spec(welfare, size, on_average, in_every_draw, randomize=True):
    require = {name: fo.relax_to_expectation(CONDITIONS[name][0]()) for name in on_average}
    for name in in_every_draw:
        requirement = CONDITIONS[name][0]()
        require[name] = fo.always(requirement) if randomize else requirement
    decision = fo.Selection(size, value="merit" if welfare == "sum" else None)
    return fo.Spec(decision, maximize=OBJECTIVES[welfare](), require=require, randomize=randomize)


def compute_terms(welfare, people, panels):
    return panels * people["merit"].to_numpy() if welfare == "sum" else panels


def solve_by_enumeration(people, welfare, size, on_average, in_every_draw, randomize=True):
    panels = enumerate_feasible_panels(people, size, in_every_draw)
    if len(panels) == 0:
        return None
    search = solve_best_lottery if randomize else solve_best_outcome
    terms = compute_terms(welfare, people, panels)
    return search(welfare, terms, compute_slacks(on_average, people, panels), EQUAL_WEIGHTS)


def assert_matches_enumeration(people, welfare, size, on_average, in_every_draw, randomize=True):
    best = solve_by_enumeration(people, welfare, size, on_average, in_every_draw, randomize)
    spec = create_spec(welfare, size, on_average, in_every_draw, randomize)
    if best is None:
        with pytest.raises(fo.Infeasible):
            fo.solve(spec, people)
        return
    solution = fo.solve(spec, people)
    probabilities, panels = verify_panel_lottery(solution)
    assert randomize or len(panels) == 1
    assert set(map(tuple, panels)) <= set(
        map(tuple, enumerate_feasible_panels(people, size, in_every_draw))
    )
    assert is_satisfied(probabilities @ compute_slacks(on_average, people, panels))
    assert_attains(
        solution,
        welfare,
        probabilities @ compute_terms(welfare, people, panels),
        EQUAL_WEIGHTS,
        best,
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("welfare", OBJECTIVES)
@pytest.mark.parametrize("design", DESIGNS)
def test_best_lottery(design, welfare, seed):
    assert_matches_enumeration(
        generate_pool(create_rng(design, welfare, seed)), welfare, *DESIGNS[design]
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_best_single_panel(design):
    size, on_average, in_every_draw = DESIGNS[design]
    people = generate_pool(create_rng("single", design))
    assert_matches_enumeration(people, "sum", size, [], on_average + in_every_draw, randomize=False)


@pytest.mark.parametrize("size", [3, 5, 6])
@pytest.mark.parametrize("notion", ["envy-free", "proportional", "exact"])
class TestBetweenParties:
    def test_one_panel(self, notion, size):
        people = generate_pool(create_rng("one", notion, size))
        assert_matches_enumeration(people, "sum", size, [], [notion], randomize=False)

    def test_on_average(self, notion, size):
        people = generate_pool(create_rng("average", notion, size))
        assert_matches_enumeration(people, "sum", size, [notion], [])

    def test_in_every_draw(self, notion, size):
        people = generate_pool(create_rng("every", notion, size))
        assert_matches_enumeration(people, "leximin", size, [], [notion])


@pytest.mark.parametrize("seed", range(3))
def test_envy_free_classification_has_the_maximum_accuracy(seed):
    rng = create_rng("accuracy", seed)
    people = generate_pool(rng).assign(merit=rng.integers(2, size=PEOPLE))
    # Higher ratings for a party's own members make envy-freeness feasible.
    for party, column in PARTIES.items():
        people[column] += people["party"] == party
    spec = create_spec("sum", 6, [], ["envy-free"], randomize=False)
    _, [chosen] = verify_panel_lottery(fo.solve(spec, people))
    labels = people["merit"].to_numpy()
    accuracies = (enumerate_feasible_panels(people, 6, ["envy-free"]) == labels).mean(axis=1)
    assert (chosen == labels).mean() == accuracies.max()


@pytest.mark.parametrize("design", ["quotas", "households"])
@pytest.mark.parametrize(
    ("welfare", "randomize"), [("sum", False), ("sum", True), ("min", True), ("leximin", True)]
)
def test_result_is_independent_of_row_order(design, welfare, randomize):
    rng = create_rng("order", design, welfare)
    people = generate_pool(rng).assign(merit=rng.integers(2, size=PEOPLE))
    spec = create_spec(welfare, *DESIGNS[design], randomize)
    given, shuffled = (fo.solve(spec, p) for p in (people, people.sample(frac=1, random_state=rng)))
    pd.testing.assert_frame_equal(shuffled.probabilities.loc[people.index], given.probabilities)
    for seed in range(5):
        pd.testing.assert_frame_equal(shuffled.draw(seed).loc[people.index], given.draw(seed))


@pytest.mark.parametrize(
    ("notion", "require"),
    [
        ("envy-free", textbook.Panel.require_envy_free),
        ("proportional", textbook.Panel.require_proportional),
        ("exact", textbook.Panel.require_exact),
    ],
)
def test_textbook_panel(notion, require):
    people = generate_pool(create_rng("textbook", notion))
    model = textbook.Panel(people, 6)
    model.require_quota("gender", "f", 2, 2)
    require(model, "party", PARTIES)
    model.maximize(model.total("merit", model.people))
    best = solve_by_enumeration(people, "sum", 6, [], ["two women", notion], randomize=False)
    assert model.solve() == pytest.approx(best and best[0])


def test_textbook_lottery():
    people = generate_pool(create_rng("textbook lottery"))
    panels = enumerate_feasible_panels(people, 4, ["regions", "households"])
    model = textbook.Lottery(people, [set(np.flatnonzero(panel)) for panel in panels])
    model.require_parity(textbook.HEADS, by=["gender"])
    best = solve_by_enumeration(people, "leximin", 4, ["parity"], ["regions", "households"])
    assert solve_leximin(model, model.list_probabilities()) == pytest.approx(best, abs=1e-5)
