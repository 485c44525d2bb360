"""Compare the divergence measures with SciPy, scikit-learn and a general nonlinear solver."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cityblock, jensenshannon, sqeuclidean
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

import fairopt as fo

BETWEEN_PAIRS = {
    fo.total_variation: lambda p, q: cityblock(p, q) / 2,
    fo.kl_divergence: entropy,
    fo.jensen_shannon: lambda p, q: jensenshannon(p, q) ** 2,
    fo.hellinger: lambda p, q: sqeuclidean(np.sqrt(p), np.sqrt(q)) / 2,
}
MEASURES = [fo.mutual_information, *BETWEEN_PAIRS]


def compute_terms(measure, joint):
    """Return the terms whose maximum is `measure`, from counts `joint[stratum, group, action]`."""
    if measure is fo.mutual_information:
        each = [entropy(t.sum(0)) + entropy(t.sum(1)) - entropy(t.ravel()) for t in joint]
        return np.array([np.average(each, weights=joint.sum(axis=(1, 2)))])
    rates = joint / joint.sum(axis=2, keepdims=True)
    return np.array([BETWEEN_PAIRS[measure](*pair) for t in rates for pair in permutations(t, 2)])


def generate_distributions(actions):
    rng = np.random.default_rng(actions)
    people = pd.DataFrame(rng.integers([3, 2, 5], size=(60, 3)), columns=["group", "stratum", "n"])
    people["n"] += 1
    return people, pd.DataFrame(rng.dirichlet(np.ones(actions), len(people)))


@pytest.mark.parametrize("given", [None, "stratum"])
@pytest.mark.parametrize("actions", [2, 4])
@pytest.mark.parametrize("measure", MEASURES)
def test_measure_equals_its_formula(measure, actions, given):
    people, probabilities = generate_distributions(actions)
    joint = np.zeros((2, 3, actions))
    group, stratum, counts = people.to_numpy().T
    np.add.at(joint, (stratum, group), probabilities.to_numpy() * counts[:, None])
    expected = compute_terms(measure, joint if given else joint.sum(axis=0, keepdims=True)).max()
    actual = fo.evaluate(measure("group", given), people, probabilities, count="n")
    assert actual == pytest.approx(expected, abs=1e-12)


def test_mutual_information_of_deterministic_decisions_matches_scikit_learn():
    people, probabilities = generate_distributions(4)
    decided = probabilities.idxmax(axis="columns")
    actual = fo.evaluate(fo.mutual_information("group"), people, pd.get_dummies(decided) * 1.0)
    assert actual == pytest.approx(mutual_info_score(people["group"], decided))


def test_distance_from_the_group_rule_is_the_mean_kl_to_the_groups_probabilities():
    people, probabilities = generate_distributions(4)
    each = entropy(probabilities, probabilities.groupby(people["group"]).transform("mean"), axis=1)
    actual = fo.evaluate(fo.distance_from_group_rule("group"), people, probabilities)
    assert actual == pytest.approx(each.mean())


@pytest.mark.parametrize(
    ("measure", "expected"), list(zip(MEASURES, [np.log(2), 1, np.inf, np.log(2), 1], strict=True))
)
def test_decision_that_reveals_the_group_attains_the_maximum(measure, expected):
    people = pd.DataFrame({"group": ["a", "b"]})
    assert fo.evaluate(measure("group"), people, pd.Series([0.0, 1.0])) == pytest.approx(expected)


class Applicants:
    """Scores are true probabilities, so the optimum is monotone without explicit constraints."""

    SHAPE = (2, 3, 4)  # strata, groups, scores
    DECISION = fo.Classification("score", uses=["stratum", "group"])

    def __init__(self, given):
        rng, (stratum, group, rank) = np.random.default_rng(1), np.indices(self.SHAPE)
        self.given, self.n = given, rng.integers(20, 60, self.SHAPE)
        self.score = 0.08 + 0.17 * rank + 0.15 * group + rng.uniform(0, 0.08, self.SHAPE)
        columns = {"stratum": stratum, "group": group, "score": self.score, "n": self.n}
        self.people = pd.DataFrame({name: values.ravel() for name, values in columns.items()})

    def solve(self, objective, *require):
        spec = fo.Spec(self.DECISION, maximize=objective, require=list(require))
        return fo.solve(spec, self.people, count="n")

    def compute_accuracy(self, p):
        score = self.score.ravel()
        return np.average(p * score + (1 - p) * (1 - score), weights=self.n.ravel())

    def compute_terms(self, measure, p):
        selected = (self.n * p.reshape(self.SHAPE)).sum(axis=2)
        joint = np.stack([selected, self.n.sum(axis=2) - selected], axis=-1)
        return compute_terms(measure, joint if self.given else joint.sum(axis=0, keepdims=True))

    def solve_nonlinear_program(self, measure, limit=1.0, penalty=0.0):
        """Optimize over each row's selection probability and an epigraph variable for `measure`."""
        size = self.n.size
        result = minimize(
            lambda x: 100 * (penalty * x[-1] - self.compute_accuracy(x[:-1])),
            np.r_[np.linspace(0.45, 0.55, size), limit],
            method="SLSQP",
            bounds=[(1e-9, 1 - 1e-9)] * size + [(0, limit)],
            constraints={
                "type": "ineq",
                "fun": lambda x: x[-1] - self.compute_terms(measure, x[:-1]),
            },
            options={"ftol": 1e-8, "maxiter": 300},
        )
        assert result.success
        return -result.fun / 100


CASES = [*((measure, None) for measure in MEASURES), (fo.mutual_information, "stratum")]


@pytest.mark.parametrize(("measure", "given"), CASES)
def test_constrained_optimum_matches_a_nonlinear_solver(measure, given):
    case, limit = Applicants(given), 0.004
    solution = case.solve(fo.accuracy, measure("group", given) <= limit)
    reached = case.compute_terms(measure, solution.probabilities[1].to_numpy()).max()
    assert solution.status == "optimal"
    assert limit - 1e-5 <= reached <= limit + 1e-8
    assert solution.objective == pytest.approx(
        case.solve_nonlinear_program(measure, limit), abs=1e-6
    )


@pytest.mark.parametrize(("measure", "given"), CASES)
def test_penalized_optimum_matches_a_nonlinear_solver(measure, given):
    case, penalty = Applicants(given), 0.05 if measure is fo.total_variation else 1
    solution = case.solve(fo.accuracy - penalty * measure("group", given))
    p = solution.probabilities[1].to_numpy()
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(
        case.compute_accuracy(p) - penalty * case.compute_terms(measure, p).max()
    )
    assert solution.objective == pytest.approx(
        case.solve_nonlinear_program(measure, penalty=penalty), abs=1e-6
    )


@pytest.mark.parametrize("measure", MEASURES)
def test_bound_of_zero_is_demographic_parity(measure):
    case = Applicants(None)
    parity = case.solve(fo.accuracy, fo.demographic_parity("group")).objective
    bounded = case.solve(fo.accuracy, measure("group") <= 0).objective
    assert bounded == pytest.approx(parity, abs=1e-6)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda case: case.solve(fo.accuracy, fo.mutual_information("group") >= 0.1),
        lambda case: case.solve(fo.accuracy + fo.hellinger("group")),
        lambda case: case.solve(fo.distance_from_group_rule("group")),
        lambda case: case.solve(fo.accuracy, fo.distance_from_group_rule("group") >= 0.1),
        lambda case: fo.mutual_information("group", given="group"),
    ],
)
def test_nonconvex_or_undefined_divergence_is_rejected(attempt):
    with pytest.raises(fo.SpecError):
        attempt(Applicants(None))
