"""Classification problems written twice: as a fairopt spec and as the textbook model."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

import fairopt as fo
from models import classification as textbook
from tests.support.sampling import choose_option

RATES = [
    "selection_rate",
    "true_positive_rate",
    "false_negative_rate",
    "false_positive_rate",
    "true_negative_rate",
    "accuracy",
    "error_rate",
]
PAYOFFS = {
    "profit": {"tp": "gain", "fp": "loss"},
    "benefit": {"tp": "gain", "fp": 0.2, "tn": 0.1},
    "fixed_payoff": {"tp": 1.0, "fp": -0.7, "fn": -0.2, "tn": 0.1},
}


@dataclass(frozen=True)
class MeasurePair:
    """A measure in spec and textbook form, accepted wherever a measure name is."""

    spec: object
    textbook: object = field(repr=False)


def get_spec_measure(name):
    if isinstance(name, MeasurePair):
        return name.spec
    return fo.payoff(**PAYOFFS[name]) if name in PAYOFFS else getattr(fo, name)


def get_textbook_measure(name):
    if isinstance(name, MeasurePair):
        return name.textbook
    return textbook.Measure(**PAYOFFS[name]) if name in PAYOFFS else getattr(textbook, name.upper())


@dataclass(frozen=True)
class Parity:
    measure: str | MeasurePair
    limit: float = 0.0
    form: str = "within"
    by: tuple = ("group",)
    given: tuple = ()
    against: str = "each_other"

    def relax_by(self, step):
        return replace(self, limit=self.limit + (step if self.form == "within" else -step))

    def get_options(self):
        return {"by": list(self.by), "against": self.against, self.form: self.limit}

    def to_spec_form(self):
        return fo.parity(
            get_spec_measure(self.measure), given=list(self.given) or None, **self.get_options()
        )

    def add_to(self, model):
        model.require_parity(
            get_textbook_measure(self.measure), given=self.given, **self.get_options()
        )


@dataclass(frozen=True)
class Limit:
    measure: str | MeasurePair
    sense: str
    limit: float
    by: tuple = ()

    def relax_by(self, step):
        return replace(self, limit=self.limit + (step if self.sense == "<=" else -step))

    def apply_bound(self, value):
        return value <= self.limit if self.sense == "<=" else value >= self.limit

    def to_spec_form(self):
        measure = get_spec_measure(self.measure)
        return self.apply_bound(measure.by(list(self.by)) if self.by else measure)

    def add_to(self, model):
        if self.measure == "precision":
            model.require_precision(self.limit, self.by)
        else:
            means = model.compute_group_means(get_textbook_measure(self.measure), self.by)
            model.require(*map(self.apply_bound, means))


@dataclass(frozen=True)
class Objective:
    sense: str
    measure: str | MeasurePair
    worst_of: tuple = ()

    @property
    def sign(self):
        return 1 if self.sense == "maximize" else -1

    def to_spec_form(self):
        measure = get_spec_measure(self.measure)
        if self.worst_of:
            groups = measure.by(list(self.worst_of))
            measure = groups.min() if self.sense == "maximize" else groups.max()
        return {self.sense: measure}

    def add_to(self, model):
        means = model.compute_group_means(get_textbook_measure(self.measure), self.worst_of)
        getattr(model, self.sense)(*means)


BEST_ACCURACY = Objective("maximize", "accuracy")
MAXIMIZE_PROFIT = Objective("maximize", "profit")
LEAST_WORST_ERROR = Objective("minimize", "error_rate", worst_of=("group",))
OBJECTIVES = [
    BEST_ACCURACY,
    MAXIMIZE_PROFIT,
    LEAST_WORST_ERROR,
    Objective("minimize", "error_rate"),
    Objective("maximize", "fixed_payoff"),
    Objective("maximize", "profit", worst_of=("sex",)),
]


@dataclass(frozen=True, eq=False)
class Problem:
    people: pd.DataFrame = field(repr=False)
    require: dict = field(default_factory=dict)
    objective: Objective = BEST_ACCURACY
    uses: tuple = ()
    label: str | None = "label"
    count: str | None = None
    weight: str | None = None
    randomize: bool = True

    def create_decision(self):
        return fo.Classification(score="score", label=self.label, uses=list(self.uses))

    def create_spec(self):
        return fo.Spec(
            self.create_decision(),
            require={name: each.to_spec_form() for name, each in self.require.items()},
            randomize=self.randomize,
            **self.objective.to_spec_form(),
        )

    def solve(self):
        return fo.solve(self.create_spec(), self.people, count=self.count, weight=self.weight)

    def create_empty_textbook_model(self):
        return textbook.Classification(
            self.people, "score", self.label, self.uses, self.count, self.weight, self.randomize
        )

    def build_textbook_model(self):
        model = self.create_empty_textbook_model()
        for part in [self.objective, *self.require.values()]:
            part.add_to(model)
        return model

    def solve_textbook_model(self):
        return self.build_textbook_model().solve()

    def select_requirements(self, names):
        return replace(self, require={name: self.require[name] for name in names})

    def relax_by(self, name, step):
        return replace(self, require=self.require | {name: self.require[name].relax_by(step)})

    def apply_repair(self, repair):
        kept = {
            name: replace(each, limit=repair.get(name, each.limit))
            for name, each in self.require.items()
            if repair.get(name, each.limit) is not None
        }
        return replace(self, require=kept)


def generate_scored_people(rng, row_count, groups=3, bands=None):
    """Generate calibrated, group-dependent scores, with `bands` distinct values if given."""
    group = rng.integers(groups, size=row_count)
    sex = rng.integers(2, size=row_count)
    score = rng.beta(1.5 + 0.6 * group, 2 + 0.5 * sex)
    if bands:
        score = (np.floor(score * bands) + 0.5) / bands
    label = (rng.random(row_count) < score).astype(int)
    # Both labels in the first two groups of one stratum, so each parity has something to compare.
    group[:8], sex[:8], label[:8] = [0, 0, 1, 1] * 2, [0] * 4 + [1] * 4, [0, 1] * 4
    region = np.where((np.arange(row_count) < 8) | (rng.random(row_count) < 0.5), "north", "south")
    return pd.DataFrame(
        {
            "score": score,
            "label": label,
            "group": np.array(list("abcdefgh"))[group],
            "sex": np.array(["female", "male"])[sex],
            "region": region,
            "gain": rng.uniform(0.5, 2, row_count),
            "loss": -rng.uniform(0.5, 2, row_count),
            "copies": rng.integers(1, 5, row_count),
            "weight": rng.uniform(0.1, 30, row_count),
        }
    )


def generate_parity(rng):
    form, limit = choose_option(
        rng,
        [("within", 0.0), ("within", rng.uniform(0.01, 0.2)), ("ratio", rng.uniform(0.6, 0.95))],
    )
    return Parity(
        choose_option(rng, [*RATES, "benefit"]),
        limit,
        form,
        by=choose_option(rng, [("group",), ("group",), ("sex",), ("group", "sex")]),
        given=choose_option(rng, [(), (), ("region",)]),
        against=choose_option(rng, ["each_other", "each_other", "overall"]),
    )


def generate_limit(rng):
    measure, sense, low, high = choose_option(
        rng,
        [
            ("selection_rate", "<=", 0.1, 0.5),
            ("selection_rate", ">=", 0.3, 0.8),
            ("true_positive_rate", ">=", 0.4, 0.95),
            ("false_positive_rate", "<=", 0.05, 0.4),
            ("error_rate", "<=", 0.3, 0.5),
            ("precision", ">=", 0.5, 0.85),
            ("benefit", ">=", 0.2, 0.6),
        ],
    )
    return Limit(measure, sense, rng.uniform(low, high), by=choose_option(rng, [(), ("group",)]))


def generate_classification_problem(seed, randomize=True):
    """Generate a small table and one to three requirements, which may conflict."""
    rng = np.random.default_rng(seed)
    # Deterministic problems have few cells and scores, so that their rules can be enumerated.
    bands = choose_option(rng, [3, 5, 10, None] if randomize else [3, 4, 5])
    cells = [(), ("group",), ("group",), ("group", "sex") if randomize else ("sex",)]
    return Problem(
        generate_scored_people(rng, rng.integers(40, 90), rng.integers(2, 4), bands),
        {
            f"requirement {number}": choose_option(rng, [generate_parity, generate_limit])(rng)
            for number in range(rng.integers(1, 4))
        },
        objective=choose_option(rng, OBJECTIVES),
        uses=choose_option(rng, cells),
        label=choose_option(rng, ["label", "label", "label", None]),
        randomize=randomize,
        **choose_option(rng, [{}, {}, {"count": "copies"}, {"weight": "weight"}]),
    )


def generate_infeasible_problem(seed, randomize=True):
    """Generate a problem, and add random limits until the textbook model is infeasible."""
    problem = generate_classification_problem(seed, randomize)
    rng = np.random.default_rng([seed, 1])
    while problem.solve_textbook_model() is not None:
        extra = {f"requirement {len(problem.require)}": generate_limit(rng)}
        problem = replace(problem, require=problem.require | extra)
    return problem


def generate_feasible_problem(seed):
    """Generate a problem, and drop requirements until the textbook model is feasible."""
    problem = generate_classification_problem(seed)
    while problem.solve_textbook_model() is None:
        problem = problem.select_requirements(list(problem.require)[:-1])
    return problem
