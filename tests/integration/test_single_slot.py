"""Test single-slot rules against the textbook LP, on unseen rows and on invalid input."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from benchmarks import single_slot as benchmark
from models import single_slot as textbook
from tests.support.classification_problems import Limit, MeasurePair, Objective, Parity
from tests.support.priced_problems import (
    NamedParity,
    SlotProblem,
    TotalLimit,
    TotalObjective,
    assert_agrees_with_textbook,
    assert_conflict_is_minimal,
    assert_gaps_are_sampling_error,
    assert_row_order_changes_nothing,
    create_rate,
    generate_measure_parity,
    generate_population,
    generate_tolerance,
    generate_weight_options,
    name_by_index,
)
from tests.support.sampling import choose_option

VALUES = {"job": "job_bid", "shop": "shop_bid", "loan": "loan_bid"}
TASKS = list(VALUES)
VALUE = MeasurePair(fo.total_value, textbook.value())
LOST_VALUE = MeasurePair(fo.lost_value, textbook.LOST_VALUE)
ANY_TASK = MeasurePair(fo.selection_rate, textbook.rate(*TASKS))
MAXIMIZE_VALUE = TotalObjective("maximize", VALUE)

# Transformations of continuous bids for job, shop and loan.
BIDS = {
    "continuous": lambda bids: bids,
    "discrete": np.round,
    "one discrete": lambda bids: np.column_stack([bids[:, 0].round(), bids[:, 1:]]),
    "one flat": lambda bids: np.column_stack([np.ones(len(bids)), bids[:, 1:]]),
    "two tied": lambda bids: bids[:, [0, 0, 2]],
    "all flat": lambda bids: np.ones_like(bids) * [1, 2, 1],
    "some negative": lambda bids: bids - 1.2,
}


def generate_audience(seed, row_count, bids="continuous"):
    rng = np.random.default_rng(seed)
    people = generate_population(rng, row_count)
    preferences = np.column_stack(
        [people.group == "a", people.sex == "female", people.region == "north"]
    )
    people[list(VALUES.values())] = BIDS[bids](rng.lognormal(0.5 * preferences, 0.5))
    return people.assign(cost=rng.uniform(0.5, 1.5, row_count), adult=rng.random(row_count) < 0.7)


def create_problem(people, require, objective=MAXIMIZE_VALUE, adults_only=None, **options):
    if adults_only:
        column = VALUES[adults_only]
        people = people.assign(**{column: people[column].where(people["adult"])})
        options["eligible"] = {adults_only: "adult"}
    return SlotProblem(people, name_by_index(require), objective, values=VALUES, **options)


def create_count(task):
    return MeasurePair(fo.count(task), textbook.rate(task))


def create_spend(task):
    return MeasurePair(fo.total(VALUES[task]), textbook.value(task))


def generate_limit(rng, size):
    task, share = choose_option(rng, TASKS), rng.uniform(0.1, 0.5)
    task_cost = MeasurePair(fo.total("cost").of(task), textbook.spend("cost", task))
    any_cost = MeasurePair(fo.total("cost"), textbook.spend("cost", *TASKS))
    task_value = MeasurePair(fo.total_value.of(task), textbook.value(task))
    return choose_option(
        rng,
        [
            TotalLimit(create_count(task), "<=", share * size),
            TotalLimit(create_count(task), ">=", share * size),
            TotalLimit(MeasurePair(fo.count(), textbook.rate(*TASKS)), "<=", 2 * share * size),
            TotalLimit(create_spend(task), "<=", share * size),
            TotalLimit(task_cost, "<=", share * size / 2, by=("sex",)),
            TotalLimit(any_cost, "<=", 2 * share * size),
            TotalLimit(task_value, ">=", share * size),
            Limit(create_rate(task), ">=", share, by=("group",)),
            Limit(LOST_VALUE, "<=", share, by=("group",)),
        ],
    )


def generate_requirement(rng, size):
    measures = [
        *map(create_rate, TASKS),
        create_rate("job", "loan"),
        create_rate("none"),
        ANY_TASK,
        LOST_VALUE,
    ]
    form, limit = generate_tolerance(rng)
    each_task = [textbook.rate(task) for task in TASKS]
    named = NamedParity("demographic_parity", each_task, {"by": ["sex"], form: limit})
    parities = [
        named,
        generate_measure_parity(rng, measures),
        generate_measure_parity(rng, measures),
    ]
    return choose_option(rng, parities) if rng.random() < 0.5 else generate_limit(rng, size)


def generate_problem(seed, rows=None):
    rng = np.random.default_rng([seed, 1])
    people = generate_audience(seed, rows or rng.integers(30, 80), list(BIDS)[seed % len(BIDS)])
    counting = generate_weight_options(rng)
    size = people["copies"].sum() if "count" in counting else len(people)
    objectives = [
        *[MAXIMIZE_VALUE] * 4,
        TotalObjective("maximize", VALUE, worst_of=("group",)),
        Objective("minimize", LOST_VALUE, worst_of=("group", "sex")),
        Objective("maximize", create_rate("job"), worst_of=("group",)),
    ]
    require = [generate_requirement(rng, size) for _ in range(rng.integers(1, 6))]
    adults_only = choose_option(rng, [None, "job", "loan"])
    return create_problem(people, require, choose_option(rng, objectives), adults_only, **counting)


def create_campaign_problem(people, **options):
    """Require a different parity for each of two tasks, a budget and a minimum delivery."""
    require = [
        Parity(create_rate("job"), by=("group",), given=("region",)),
        Parity(create_rate("shop"), 0.9, "ratio", by=("sex",)),
        TotalLimit(create_spend("shop"), "<=", 0.4 * len(people)),
        TotalLimit(create_count("job"), ">=", 0.35 * len(people)),
    ]
    return create_problem(people, require, **options)


@pytest.mark.parametrize("seed", range(56))
def test_small_problems_agree_with_the_textbook_model(seed):
    assert_agrees_with_textbook(generate_problem(seed))


@pytest.mark.parametrize("seed", range(100, 107))
def test_medium_problems_agree_with_the_textbook_model(seed):
    assert_agrees_with_textbook(generate_problem(seed, rows=600))


@pytest.mark.parametrize(
    ("bids", "options"),
    [("one discrete", {"adults_only": "loan"}), ("two tied", {"weight": "weight"})],
)
def test_large_problems_agree_with_the_textbook_model(bids, options):
    assert assert_agrees_with_textbook(
        create_campaign_problem(generate_audience(0, 5000, bids), **options)
    )


def test_twenty_thousand_people_agree_with_the_sparse_lp():
    people = benchmark.generate_audience(20_000, tasks=3)
    measured = benchmark.evaluate_fairopt(benchmark.run_fairopt(people), people)
    assert measured["value"] == pytest.approx(benchmark.run_full_lp(people, "ipm"), rel=1e-7)
    assert measured["parity gap"] <= 1e-8


@pytest.mark.parametrize("seed", range(200, 207))
def test_conflicts_are_minimal(seed):
    problem, rng = generate_problem(seed), np.random.default_rng(seed)
    while problem.solve_textbook_model() is not None:
        extra = generate_limit(rng, len(problem.people))
        problem = replace(problem, require=name_by_index([*problem.require.values(), extra]))
    assert_conflict_is_minimal(problem)


def test_conflict_is_found_in_a_large_dataset():
    problem = create_campaign_problem(generate_audience(0, 6000))
    spec = problem.create_spec().requiring({"most get loans": fo.rate("loan") >= 0.66})
    with pytest.raises(fo.Infeasible) as raised:
        fo.solve(spec, problem.people)
    assert set(raised.value.conflict) == {"requirement 3", "most get loans"}


def test_bounded_group_loss_bounds_lost_value():
    capped = create_problem(
        generate_audience(0, 80), [Limit(create_rate("job"), "<=", 0.1)], adults_only="loan"
    )
    unbounded = capped.solve().measure(fo.lost_value.by("group").max(), capped.people)
    minimum = replace(capped, objective=Objective("minimize", LOST_VALUE, worst_of=("group",)))
    at_most = (unbounded + minimum.solve_textbook_model()) / 2
    limit = Limit(LOST_VALUE, "<=", at_most, by=("group",))
    optimum = replace(capped, require=capped.require | {"loss": limit}).solve_textbook_model()
    spec = capped.create_spec().requiring([fo.bounded_group_loss(by="group", at_most=at_most)])
    assert fo.solve(spec, capped.people).objective == pytest.approx(optimum, rel=1e-7)
    assert optimum < capped.solve_textbook_model() - 1e-3


def test_without_requirements_the_highest_positive_bid_wins():
    people = generate_audience(0, 200, "some negative")
    solution = create_problem(people, [], randomize=False).solve()
    bids = people[list(VALUES.values())].set_axis(TASKS, axis=1).assign(none=0.0)
    assert solution.rule.decide(people, seed=0).tolist() == bids.idxmax(axis=1).tolist()


@pytest.mark.parametrize("bids", BIDS)
@pytest.mark.parametrize("rows", [60, 6000])
def test_result_is_independent_of_row_order(bids, rows):
    assert_row_order_changes_nothing(
        create_campaign_problem(generate_audience(1, rows, bids), weight="weight")
    )


def test_counts_act_as_repeated_rows():
    counted = create_campaign_problem(generate_audience(2, 60, "one discrete"), count="copies")
    people = counted.people
    repeated = replace(counted, people=people.loc[people.index.repeat(people.copies)], count=None)
    expected = counted.solve().probabilities.loc[repeated.people.index]
    np.testing.assert_allclose(repeated.solve().probabilities, expected, atol=1e-9)


@pytest.mark.parametrize("bids", BIDS)
def test_gaps_on_unseen_rows_are_within_sampling_error(bids):
    problem = create_campaign_problem(generate_audience(3, 8000, bids), adults_only="loan")
    past, new = (
        problem.people,
        create_campaign_problem(generate_audience(4, 40_000, bids), adults_only="loan").people,
    )
    solution = problem.solve()
    probabilities = solution.rule.probabilities(new)
    for region, stratum in new.groupby("region"):
        past_groups = past.group[past.region == region]
        assert_gaps_are_sampling_error(probabilities.job[stratum.index], stratum.group, past_groups)
    np.testing.assert_allclose(probabilities.mean(), solution.probabilities.mean(), atol=0.025)
    assert (probabilities.loan[~new.adult] == 0).all()


def test_offsets_that_tie_a_whole_group_generalize_to_unseen_rows():
    def generate_visitors(seed):
        people = generate_audience(seed, 5000)
        people["job_bid"] += 2
        # Every woman's shop bid is higher by 1, so one offset switches all of them or none.
        return people.assign(shop_bid=people.job_bid + np.where(people.sex == "female", 1, -2))

    slot = fo.SingleSlot(values={"job": "job_bid", "shop": "shop_bid"}, uses=["sex"])
    require = [fo.parity(fo.rate("job"), by="sex", within=0.4)]
    solution = fo.solve(
        fo.Spec(slot, maximize=fo.total_value, require=require), generate_visitors(5)
    )
    new = generate_visitors(6)
    rates = solution.rule.probabilities(new).job.groupby(new.sex).mean()
    assert rates.to_dict() == pytest.approx({"female": 0.6, "male": 1}, abs=0.03)


def test_draws_follow_the_probabilities_and_exclude_ineligible_rows():
    problem = create_campaign_problem(generate_audience(7, 20_000, "all flat"), adults_only="loan")
    solution = problem.solve()
    drawn = solution.rule.decide(problem.people, seed=1)
    assert solution.coin_share > 0.5
    shares = drawn.value_counts(normalize=True).reindex([*TASKS, "none"], fill_value=0)
    np.testing.assert_allclose(shares, solution.probabilities.mean(), atol=0.015)
    assert "loan" not in set(drawn[~problem.people.adult])


@pytest.mark.parametrize(
    "parts",
    [
        {"require": [fo.parity(fo.rate("job"), by="region")]},
        {"require": [fo.parity(fo.rate("job"), by="sex", given="region")]},
        {"require": [fo.count("job").where(region="north") <= 5]},
        {"maximize": fo.total_value.by("region").min()},
    ],
    ids=["by", "given", "where", "objective"],
)
def test_column_outside_uses_is_rejected(parts):
    slot = fo.SingleSlot(values=VALUES, uses=["sex"])
    with pytest.raises(fo.SpecError, match=r"region.*uses="):
        fo.solve(fo.Spec(slot, **{"maximize": fo.total_value} | parts), generate_audience(0, 40))


def test_unknown_task_is_rejected():
    with pytest.raises(fo.SpecError, match="jobs"):
        create_problem(generate_audience(0, 40), [Limit(create_rate("jobs"), "<=", 0.5)]).solve()


def test_missing_value_of_an_eligible_person_is_rejected():
    problem = create_campaign_problem(generate_audience(0, 40), adults_only="loan")
    with pytest.raises(fo.DataError, match="loan_bid"):
        replace(problem, people=problem.people.assign(adult=True)).solve()


def test_unseen_value_is_rejected():
    people = generate_audience(0, 60)
    rule = create_campaign_problem(people).solve().rule
    with pytest.raises(fo.DataError, match="east"):
        rule.probabilities(people.assign(region="east"))


def test_unseen_combination_gets_the_sum_of_its_offsets():
    people = generate_audience(0, 400)
    is_new = (people.group == "a") & (people.sex == "female")
    require = [Parity(create_rate("job"), by=("group",)), Parity(create_rate("shop"), by=("sex",))]
    rule = create_problem(people[~is_new], require).solve().rule
    new = people[is_new]
    np.testing.assert_allclose(rule.probabilities(new).sum(axis=1), 1)
    # With the shop excluded, only the group's offset remains.
    no_shop = new.assign(shop_bid=-100.0)
    pd.testing.assert_frame_equal(
        rule.probabilities(no_shop), rule.probabilities(no_shop.assign(sex="male"))
    )
