"""Compare regression rules with the textbook model and with quantile matching."""

import numpy as np
import pandas as pd
import pytest

import fairopt as fo
from benchmarks.datasets import read_law_school
from benchmarks.regression import generate_predictions, match_quantiles, run_fairopt
from models import regression as textbook

LOSSES = ["squared_loss", "absolute_loss", "log_loss"]
REQUIREMENTS = [
    "none", "exact", "within", "ratio", "overall", "given", "thresholds", "means", "one level",
    "own levels", "together",
]  # fmt: skip
OBJECTIVES = ["mean", "worst group", "with another loss"]


def generate_people(rng, row_count, distinct=None, groups=3):
    """Generate targets in [0, 1] from the predictions, with noise and a group-dependent bias."""
    group = rng.permutation(np.arange(row_count) % groups)
    prediction = rng.beta(2 + group, 3)
    if distinct:
        prediction = np.round(prediction * (distinct - 1)) / (distinct - 1)
    return pd.DataFrame(
        {
            "group": np.array(list("abc"))[group],
            "stratum": rng.integers(2, size=row_count),
            "prediction": prediction,
            "target": rng.normal(prediction, 0.1 + 0.1 * group).clip(0, 1),
            "count": rng.integers(1, 5, row_count),
            "weight": rng.lognormal(0, 1, row_count),
        }
    )


class ProblemPair:
    """One problem as a spec and a textbook model. Only the spec's targets are scaled by `unit`."""

    def __init__(self, people, grid, loss, uses, unit=1.0, randomize=True, **weights):
        self.people, self.grid, self.unit = people, grid, unit
        self.randomize, self.weights, self.require = randomize, weights, []
        self.decision = fo.Regression("prediction", "target", uses, grid * unit)
        self.loss, self.textbook_loss = getattr(fo, loss), getattr(textbook, loss)
        self.loss_unit = unit ** (2 if loss == "squared_loss" else 1)
        self.model = textbook.Regression(
            people, "prediction", grid, "target", uses, randomize=randomize, **weights
        )

    def minimize(self, objective):
        model, loss = self.model, self.textbook_loss
        if objective == "worst group":
            self.objective = self.loss.by("group").max()
            model.minimize(*model.compute_group_means(loss, ["group"]))
        elif objective == "with another loss":
            self.objective = self.loss + fo.absolute_loss * (self.loss_unit / self.unit)
            model.minimize(model.mean(loss) + model.mean(textbook.absolute_loss))
        else:
            self.objective = self.loss
            model.minimize(model.mean(loss))

    def add_requirement(self, requirement):
        model, by = self.model, ["group"]
        parities = {
            "exact": {},
            "within": {"within": 0.1},
            "ratio": {"ratio": 0.8},
            "overall": {"within": 0.04, "against": "overall"},
            "given": {"within": 0.1, "given": ["stratum"]},
        }
        if requirement in parities:
            self.require.append(fo.demographic_parity(by, **parities[requirement]))
            model.require_demographic_parity(by, **parities[requirement])
        elif requirement == "thresholds":
            at = np.array([0.45, self.grid[len(self.grid) // 2]])
            self.require.append(fo.threshold_parity(by, at=at * self.unit, within=0.02))
            for threshold in at:
                model.require_parity(textbook.rate_at_least(threshold), by, within=0.02)
        elif requirement == "means":
            self.require.append(fo.mean_parity(by, within=0.02 * self.unit))
            model.require_parity(textbook.mean_output, by, within=0.02)
        elif requirement == "one level":
            level = self.compute_unconstrained_losses().max()
            self.require.append(fo.bounded_group_loss(by, level * self.loss_unit, self.loss))
            model.require_bounded_group_loss(self.textbook_loss, by, level)
        elif requirement == "own levels":
            levels = self.compute_unconstrained_losses().iloc[[0, -1]] * [1.2, 1.0]
            in_units = (levels * self.loss_unit).to_dict()
            self.require.append(fo.bounded_group_loss(by, in_units, self.loss))
            for group, level in levels.items():
                rows = model.people[model.people["group"] == group]
                model.require(model.mean(self.textbook_loss, rows) <= level)
        elif requirement == "together":
            for part in ("within", "means", "one level"):
                self.add_requirement(part)

    def compute_unconstrained_losses(self):
        """Return each group's loss at the nearest output, as a binding or infeasible level."""
        people, w = self.model.people, self.model.w
        nearest = self.grid[np.abs(people[["prediction"]].to_numpy() - self.grid).argmin(axis=1)]
        losses = w * self.textbook_loss(people["target"], nearest)
        return 1.001 * losses.groupby(people["group"]).sum() / w.groupby(people["group"]).sum()

    def assert_agreement(self):
        spec = fo.Spec(
            self.decision, minimize=self.objective, require=self.require, randomize=self.randomize
        )
        people = self.people.assign(**self.people[["prediction", "target"]] * self.unit)
        optimum = self.model.solve()
        if optimum is None:
            with pytest.raises(fo.Infeasible):
                fo.solve(spec, people, **self.weights)
            return
        solution = fo.solve(spec, people, **self.weights)
        assert solution.status == "optimal"
        assert solution.objective / self.loss_unit == pytest.approx(optimum, abs=1e-7)
        assert solution.bound / self.loss_unit == pytest.approx(optimum, abs=1e-6)
        by_level = (
            compute_tail_probabilities(solution.probabilities).groupby(self.model.level).first()
        )
        attained, violation = self.model.evaluate(by_level.to_numpy()[:, 1:].ravel())
        assert attained == pytest.approx(optimum, abs=1e-7)
        assert violation < 1e-7


def compute_tail_probabilities(probabilities):
    return probabilities.iloc[:, ::-1].cumsum(axis=1).iloc[:, ::-1]


def generate_problem_pair(rng, people, outputs, loss, uses, randomize=True):
    grid = np.linspace(0.1, 0.9, outputs) + rng.uniform(-0.2, 0.2, outputs) / outputs
    unit = 1.0 if loss == "log_loss" else rng.choice([0.01, 1, 1e9])
    weights = {name: name for name in rng.choice(["count", "weight"], rng.integers(2))}
    return ProblemPair(people, grid, loss, uses, unit, randomize, **weights)


@pytest.mark.parametrize("uses", [[], ["group"]], ids=["blind", "aware"])
@pytest.mark.parametrize("requirement", REQUIREMENTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_small_cases_agree_with_the_textbook(loss, requirement, uses):
    rng = np.random.default_rng([LOSSES.index(loss), REQUIREMENTS.index(requirement), len(uses)])
    pair = generate_problem_pair(rng, generate_people(rng, 60, distinct=9), 5, loss, uses)
    pair.minimize(rng.choice(OBJECTIVES))
    pair.add_requirement(requirement)
    pair.assert_agreement()


@pytest.mark.parametrize("seed", range(9))
def test_deterministic_rules_agree_with_the_textbook(seed):
    rng = np.random.default_rng(seed)
    people = generate_people(rng, 45, distinct=6)
    pair = generate_problem_pair(
        rng, people, 4, LOSSES[seed % 3], ["group"] * (seed % 2), randomize=False
    )
    pair.minimize(rng.choice(OBJECTIVES))
    pair.add_requirement(rng.choice(["within", "means", "thresholds", "own levels"]))
    pair.assert_agreement()


@pytest.mark.parametrize("seed", range(1, len(REQUIREMENTS)))
def test_generated_candidates_agree_with_the_textbook(seed):
    """More than 1,500 (prediction, output) pairs trigger column generation."""
    rng = np.random.default_rng(seed)
    pair = generate_problem_pair(
        rng, generate_people(rng, 200), 9, LOSSES[seed % 3], ["group"] * (seed % 2)
    )
    pair.minimize(rng.choice(OBJECTIVES))
    pair.add_requirement(REQUIREMENTS[seed])
    pair.assert_agreement()


@pytest.mark.parametrize(
    ("loss", "objective", "requirement"),
    [
        ("squared_loss", "mean", "exact"),
        ("squared_loss", "worst group", "means"),
        ("log_loss", "mean", "together"),
        ("absolute_loss", "mean", "within"),
    ],
)
def test_hull_corners_agree_with_the_textbook(loss, objective, requirement):
    """With over 1,000 distinct predictions, thresholds inside a cell's hull may be dropped."""
    rng = np.random.default_rng(REQUIREMENTS.index(requirement))
    pair = generate_problem_pair(rng, generate_people(rng, 1050, groups=2), 4, loss, ["group"])
    pair.minimize(objective)
    pair.add_requirement(requirement)
    pair.assert_agreement()


def create_squared_loss_spec(*require, label="target", uses=("group",), grid=20):
    decision = fo.Regression("prediction", label, uses, grid)
    return fo.Spec(decision, minimize=fo.squared_loss, require=require)


@pytest.mark.parametrize("rows", [60, 3000])
def test_rule_stays_monotone_when_the_labels_are_not(rows):
    rng = np.random.default_rng(rows)
    people = generate_people(rng, rows)
    people["target"] = people["prediction"] + 0.2 * np.sin(25 * people["prediction"])
    rule = fo.solve(
        create_squared_loss_spec(fo.demographic_parity("group", within=0.05)), people
    ).rule
    for group in "abc":
        new = pd.DataFrame({"group": group, "prediction": np.linspace(-1, 2, 2000)})
        rises = np.diff(compute_tail_probabilities(rule.probabilities(new)), axis=0)
        assert rises.min() >= -1e-12
        assert rises.max() > 0


def test_predictions_that_identify_rows_do_not_memorise_labels():
    rng = np.random.default_rng(0)
    people = generate_people(rng, 2000).assign(target=rng.random(2000))
    assert fo.solve(create_squared_loss_spec(), people).objective > 0.97 * people["target"].var()


def test_cells_that_identify_rows_are_rejected():
    people = generate_people(np.random.default_rng(0), 200).assign(person=range(200))
    with pytest.raises(fo.DataError, match="memorise"):
        fo.solve(create_squared_loss_spec(uses=["person"]), people)


@pytest.mark.parametrize("uses", [[], ["group"]], ids=["blind", "aware"])
def test_infeasible_groups_are_named_with_their_minimum_loss(uses):
    people, grid = (
        generate_people(np.random.default_rng(0), 300, distinct=12),
        np.linspace(0, 1, 11),
    )
    best = {}
    for group, rows in people.groupby("group"):
        alone = textbook.Regression(rows, "prediction", grid, "target")
        alone.minimize(alone.mean(textbook.squared_loss))
        best[f"group = {group}"] = alone.solve()
    level = (best.pop("group = a") + min(best.values())) / 2
    spec = create_squared_loss_spec(
        fo.bounded_group_loss("group", at_most=level), uses=uses, grid=grid
    )
    with pytest.raises(fo.Infeasible) as raised:
        fo.solve(spec, people)
    assert raised.value.out_of_reach == pytest.approx(best, abs=1e-7)


def test_without_a_label_loss_is_the_distance_from_the_prediction():
    people = generate_people(np.random.default_rng(0), 90, distinct=12).drop(columns="target")
    solution = fo.solve(
        create_squared_loss_spec(fo.demographic_parity("group"), label=None), people
    )
    grid = np.linspace(people["prediction"].min(), people["prediction"].max(), 20)
    model = textbook.Regression(people, "prediction", grid, uses=["group"])
    model.minimize(model.mean(textbook.squared_loss))
    model.require_demographic_parity(["group"])
    assert solution.objective == pytest.approx(model.solve(), abs=1e-8)
    assert any("no label" in note for note in solution.notes)
    with pytest.raises(fo.SpecError, match="label"):
        fo.solve(
            create_squared_loss_spec(fo.bounded_group_loss("group", at_most=1), label=None), people
        )


def test_automatic_grid_spans_the_data_and_reports_its_discretization_cost():
    people = pd.DataFrame({"group": "a", "prediction": [1.0, 2, 3], "target": [2.0, 3, 5]})
    solution = fo.solve(create_squared_loss_spec(grid=5), people)
    assert list(solution.probabilities) == [1, 2, 3, 4, 5]
    assert any("at most 0.25" in note for note in solution.notes)


def test_automatic_grid_excludes_zero_and_one_under_log_loss():
    people = pd.DataFrame({"prediction": [0.2, 0.4, 0.7], "target": [0, 1, 1]})
    spec = fo.Spec(fo.Regression("prediction", "target", grid=4), minimize=fo.log_loss)
    solution = fo.solve(spec, people)
    assert list(solution.probabilities) == [0.125, 0.375, 0.625, 0.875]
    assert solution.objective == pytest.approx(-np.log(0.875))


def assert_as_good_as_quantile_matching(train, held_out):
    solution = run_fairopt(train)
    assert solution.status == "optimal"
    for rows, margin in [(train, 1.002), (held_out, 1.01)]:
        matched = ((match_quantiles(train, rows) - rows["target"]) ** 2).mean()
        assert solution.measure(fo.squared_loss, rows) <= margin * matched


def test_exact_parity_is_as_good_as_quantile_matching_on_generated_rows():
    assert_as_good_as_quantile_matching(
        generate_predictions(100_000, seed=1), generate_predictions(100_000, seed=2)
    )


def test_exact_parity_is_as_good_as_quantile_matching_on_law_school(data_directory):
    students = read_law_school(data_directory).sample(frac=1, random_state=0)
    half = len(students) // 2
    features = students.drop(columns="target").assign(intercept=1.0).to_numpy()
    slopes = np.linalg.lstsq(features[:half], students["target"].iloc[:half])[0]
    students["prediction"] = features @ slopes
    assert_as_good_as_quantile_matching(students.iloc[:half], students.iloc[half:])


def test_tie_break_terminates_on_the_feasibility_boundary():
    rng = np.random.default_rng(35)
    loss, objective, requirement = (rng.choice(c) for c in (LOSSES, OBJECTIVES, REQUIREMENTS))
    uses = ["group"] * rng.integers(2)
    pair = generate_problem_pair(rng, generate_people(rng, 1050, None), 4, str(loss), uses)
    pair.minimize(objective)
    pair.add_requirement(requirement)
    pair.assert_agreement()
