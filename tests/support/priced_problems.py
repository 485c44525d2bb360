"""Problems with several tasks or classes, written twice: as a spec and as the textbook model."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from models import single_slot as textbook
from models.program import split_rows
from tests.support.classification_problems import Limit, MeasurePair, Objective, Parity, Problem
from tests.support.sampling import choose_option

TOLERANCE = 1e-6
GROUP_COLUMNS = ("group", "sex", "region")


def create_rate(*actions):
    return MeasurePair(fo.rate(list(actions)), textbook.rate(*actions))


def group_totals(model, measure, by):
    return [model.total(measure.textbook, group) for group in split_rows(model.people, by)]


class TotalLimit(Limit):
    def add_to(self, model):
        model.require(*map(self.apply_bound, group_totals(model, self.measure, self.by)))


class TotalObjective(Objective):
    def add_to(self, model):
        getattr(model, self.sense)(*group_totals(model, self.measure, self.worst_of))


@dataclass(frozen=True)
class NamedParity:
    """A named definition, equivalent to parity of each of these textbook measures."""

    name: str
    measures: list = field(repr=False)
    options: dict

    def to_spec_form(self):
        return getattr(fo, self.name)(**self.options)

    def add_to(self, model):
        for measure in self.measures:
            model.require_parity(measure, **self.options)


@dataclass(frozen=True, eq=False)
class SlotProblem(Problem):
    values: dict = field(default_factory=dict)
    eligible: dict = field(default_factory=dict)
    uses: tuple = GROUP_COLUMNS

    def create_decision(self):
        return fo.SingleSlot(values=self.values, uses=list(self.uses), eligible=self.eligible)

    def create_empty_textbook_model(self):
        return textbook.SingleSlot(self.people, self.values, self.eligible, self.count, self.weight)


@dataclass(frozen=True, eq=False)
class ClassesProblem(Problem):
    score: dict = field(default_factory=dict)
    label: str | None = None
    uses: tuple = GROUP_COLUMNS

    def create_decision(self):
        return fo.Classification(score=self.score, label=self.label, uses=list(self.uses))

    def create_empty_textbook_model(self):
        return textbook.SeveralClasses(self.people, self.score, self.label, self.count, self.weight)


def generate_population(rng, row_count):
    """Generate groups, counts and weights, with every combination of groups present."""
    cells = pd.MultiIndex.from_product(
        [list("abc"), ["female", "male"], ["north", "south"]], names=GROUP_COLUMNS
    ).to_frame(index=False)
    drawn = np.append(cells.index, rng.integers(len(cells), size=row_count - len(cells)))
    people = cells.iloc[drawn].reset_index(drop=True)
    return people.assign(
        copies=rng.integers(1, 5, row_count), weight=rng.uniform(0.1, 30, row_count)
    )


def generate_weight_options(rng):
    return choose_option(rng, [{}, {}, {"count": "copies"}, {"weight": "weight"}])


def generate_tolerance(rng):
    return choose_option(
        rng,
        [("within", 0.0), ("within", rng.uniform(0.01, 0.2)), ("ratio", rng.uniform(0.6, 0.95))],
    )


def generate_measure_parity(rng, measures):
    form, limit = generate_tolerance(rng)
    return Parity(
        choose_option(rng, measures),
        limit,
        form,
        by=choose_option(rng, [("group",), ("sex",), ("group", "sex")]),
        given=choose_option(rng, [(), ("region",)]),
        against=choose_option(rng, ["each_other", "each_other", "overall"]),
    )


def name_by_index(requirements):
    return {f"requirement {number}": each for number, each in enumerate(requirements)}


def assert_rule_keeps_its_word(model, problem, solution):
    """Assert with the textbook model that the rule is feasible and has the reported objective."""
    probabilities = solution.probabilities
    assert probabilities.columns.tolist() == model.actions
    assert probabilities.index.equals(problem.people.index)
    assert (probabilities >= 0).all(axis=None)
    unlabelled = problem.people.drop(columns=problem.label or [], errors="ignore")
    np.testing.assert_allclose(solution.rule.probabilities(unlabelled), probabilities, atol=1e-12)
    objective, violation = model.evaluate(probabilities.to_numpy().ravel())
    assert objective == pytest.approx(solution.objective, rel=1e-9, abs=1e-9)
    # Totals, and so their tolerance, grow with the number of people.
    assert violation < max(TOLERANCE, 1e-8 * model.w.sum())


def assert_conflict_is_minimal(problem):
    with pytest.raises(fo.Infeasible) as raised:
        problem.solve()
    conflict = list(raised.value.conflict)
    assert problem.select_requirements(conflict).solve_textbook_model() is None
    for name in conflict:
        others = [other for other in conflict if other != name]
        assert problem.select_requirements(others).solve_textbook_model() is not None


def assert_agrees_with_textbook(problem):
    model = problem.build_textbook_model()
    optimum = model.solve()
    if optimum is None:
        assert_conflict_is_minimal(problem)
        return None
    solution = problem.solve()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=TOLERANCE, abs=TOLERANCE)
    assert solution.bound == pytest.approx(optimum, rel=TOLERANCE, abs=TOLERANCE)
    assert_rule_keeps_its_word(model, problem, solution)
    return solution


def assert_row_order_changes_nothing(problem):
    shuffled = replace(problem, people=problem.people.sample(frac=1, random_state=0))
    probabilities = shuffled.solve().probabilities.sort_index()
    np.testing.assert_allclose(probabilities, problem.solve().probabilities, atol=1e-9)


def assert_gaps_are_sampling_error(probabilities, groups, past_groups):
    """Assert that group rates differ by under four standard errors of the two samples."""
    by_group = probabilities.groupby(groups)
    variance = by_group.var() * (1 / by_group.size() + 1 / past_groups.value_counts())
    assert np.ptp(by_group.mean()) <= 4 * np.sqrt(variance.nlargest(2).sum()) + 1e-8
