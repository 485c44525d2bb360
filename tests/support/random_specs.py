"""Random specs as source text, on tables small enough to enumerate every rule."""

import re
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

import fairopt as fo
from tests.support import reference_evaluator as reference
from tests.support.sampling import choose_option, create_rng

GRID = [0.2, 0.5, 0.8]
SELECTION_MEASURES = ["selection_rate", "count()", "total('amount')"]
LABEL_MEASURES = [
    *("accuracy", "error_rate", "balanced_accuracy", "true_positive_rate", "false_negative_rate"),
    *("false_positive_rate", "true_negative_rate", "payoff(tp=2, fp=-1)"),
    "payoff(tp='amount', fn=-0.5, tn='signed')",
]
OUTPUT_MEASURES = [
    *("squared_loss", "absolute_loss", "log_loss", "mean_output", "rate_at_least(0.5)"),
    *("positive_class_score", "negative_class_score"),
]
VALUE_MEASURES = ["total_value", "total_value", "lost_value"]
AGENT_MEASURES = ["utility", "utility", "weighted_utility", "payment", "subsidy"]
FEATURES = "features=['score', 'other']"
RATIOS = ["precision", "negative_predictive_value", "error_ratio"]
DIVERGENCES = [
    "mutual_information",
    "total_variation",
    "kl_divergence",
    "jensen_shannon",
    "hellinger",
]
SELECTION_DEFINITIONS = ["demographic_parity", "conditional_parity"]
LABEL_DEFINITIONS = [
    *("equal_opportunity", "predictive_equality", "equalized_odds", "accuracy_parity"),
    *("predictive_parity", "conditional_use_accuracy_equality", "treatment_equality"),
]
OUTPUT_DEFINITIONS = [
    "mean_parity",
    "threshold_parity",
    "positive_class_balance",
    "negative_class_balance",
]
CRITERIA = [
    *("envy_free()", "envy_free(within=2)", "envy_free(up_to='one')", "envy_free(up_to='any')"),
    *("proportional()", "exact_division()", "equitable()", "maximin_share()", "maximin_share(0.7)"),
]
PARTIES = "(by='g', values={'a': 'amount', 'b': 'other'})"


@dataclass
class Case:
    decision: str
    data: pd.DataFrame
    context: reference.EvaluationContext
    rules: np.ndarray | None  # every deterministic rule, as [rule, row, action]
    measures: list[str]
    definitions: list[str]
    options: dict = field(default_factory=dict)
    sense: str = "maximize"
    objective: str = ""
    require: dict[str, str] = field(default_factory=dict)
    randomize: bool = True
    second_objective: str = ""

    def __str__(self):
        require = ", ".join(f"{name!r}: {text}" for name, text in self.require.items())
        objective = f"{self.sense}={self.objective}"
        if self.second_objective:
            objective = f"{self.sense}=[{self.objective}, {self.second_objective}]"
        return (
            f"fo.Spec({self.decision}, {objective}, require={{{require}}}, "
            f"randomize={self.randomize})"
        )

    def create_spec(self):
        return eval(str(self), {"fo": fo, "Logistic": LogisticRegression, "Ridge": Ridge})


def parse_reference(text):
    return eval(text, {"fo": reference})


def generate_random_people(rng, row_count):
    table = pd.DataFrame(
        {
            "g": rng.permutation(
                np.resize(["a", "b", "c"][: choose_option(rng, [2, 2, 3])], row_count)
            ),
            "h": rng.permutation(np.resize(["x", "y"], row_count)),
            "score": rng.choice([0.1, 0.3, 0.45, 0.7, 0.9], row_count),
            "amount": rng.integers(1, 9, row_count).astype(float),
            "other": rng.integers(0, 9, row_count).astype(float),
            "signed": rng.integers(-4, 5, row_count).astype(float),
            "n": rng.integers(1, 40, row_count),
            "w": rng.choice([0.5, 1, 3.0], row_count),
        }
    )
    table["y"] = (rng.random(row_count) < table["score"]).astype(int)
    table.loc[:1, "y"] = [0, 1]
    return table


def generate_weight_options(rng):
    options = {"count": "n"} if rng.random() < 0.4 else {}
    options |= {"weight": "w"} if rng.random() < 0.25 else {}
    return options | ({"count": "n", "confidence": 0.8} if rng.random() < 0.1 else {})


def create_context(table, options, actions, attributes=None, **fields):
    counts = table["n"].to_numpy() if "count" in options else np.ones(len(table))
    weights = counts * (table["w"].to_numpy() if "weight" in options else 1.0)
    return reference.EvaluationContext(
        {name: table[name].to_numpy() for name in table},
        weights * counts.sum() / weights.sum(),
        actions,
        attributes={"people": counts, **(attributes or {})},
        **fields,
    )


def enumerate_monotone_rules(table, uses, action_count):
    """Return every deterministic rule that is nondecreasing in the score within each cell."""
    scores, rank = np.unique(table["score"], return_inverse=True)
    cells, cell = np.unique(table[uses[0]] if uses else np.zeros(len(table)), return_inverse=True)
    maps = np.array(list(combinations_with_replacement(range(action_count), len(scores))))
    chosen = np.array(list(product(range(len(maps)), repeat=len(cells))))
    return np.eye(action_count)[np.unique(maps[chosen[:, cell], rank], axis=0)]


def enumerate_assignments(rows, action_count):
    return np.eye(action_count)[np.array(list(product(range(action_count), repeat=rows)))]


def generate_binary_case(rng, label="y", learner=False):
    table, options = (
        generate_random_people(rng, 80 if learner else choose_option(rng, [8, 20, 40])),
        generate_weight_options(rng),
    )
    uses, positive = (
        choose_option(rng, [[], ["g"], ["g"], ["h"]]),
        table[label or "score"].to_numpy(),
    )
    fields = {"selected": np.array([0, 1.0]), "labels": np.column_stack([1 - positive, positive])}
    decision = f"fo.Classification('score', {label!r}, {uses}, min_cell=1)"
    if learner:
        holdout = choose_option(rng, [0, 0.5])
        decision = f"fo.Classification(None, 'y', learner=Logistic(), {FEATURES}, {holdout=})"
    return Case(
        decision,
        table,
        create_context(table, options, [0, 1], {"loss": reference.error_rate}, **fields),
        None if learner else enumerate_monotone_rules(table, uses, 2),
        [*SELECTION_MEASURES, *LABEL_MEASURES, "cost({0: {1: 2}, 1: {0: 3}})"],
        SELECTION_DEFINITIONS + LABEL_DEFINITIONS,
        options,
    )


def generate_multiclass_case(rng, label=None):
    table, options, names = (
        generate_random_people(rng, 20 if label else 6),
        generate_weight_options(rng),
        ["p", "q", "r"],
    )
    table[names] = rng.dirichlet(np.ones(3), len(table))
    table["class"] = rng.permutation(np.resize(names, len(table)))
    labels = table[["class"]].to_numpy() == names if label else table[names].to_numpy()
    fields = {"labels": labels.astype(float), "one_vs_rest_masks": tuple(np.eye(3))}
    return Case(
        f"fo.Classification({ {n: n for n in names} }, {label!r}, ['g', 'h'], min_cell=1)",
        table,
        create_context(table, options, names, {"loss": reference.error_rate}, **fields),
        None if label else enumerate_assignments(6, 3),
        [
            *SELECTION_MEASURES,
            *LABEL_MEASURES,
            "accuracy",
            "cost({'p': {'q': 2}, 'r': {'p': 3, 'q': 1}})",
        ],
        SELECTION_DEFINITIONS + LABEL_DEFINITIONS[:4],
        options,
    )


def generate_regression_case(rng, learner=False):
    table, options = (
        generate_random_people(rng, 60 if learner else choose_option(rng, [8, 30])),
        generate_weight_options(rng),
    )
    table["score"] = table["score"].clip(0.3, 0.7)
    uses, label = (
        choose_option(rng, [[], ["g"], ["h"]]),
        "y" if learner else choose_option(rng, ["y", "y", None]),
    )
    attributes = {"outputs": np.array(GRID), "targets": table[label or "score"].to_numpy()}
    decision = f"fo.Regression('score', {label!r}, {uses}, {GRID}, min_cell=1)"
    if learner:
        decision = f"fo.Regression(None, 'y', grid={GRID}, learner=Ridge(), {FEATURES}, holdout=0)"
    return Case(
        decision,
        table,
        create_context(
            table, options, GRID, attributes, one_vs_rest_masks=tuple(np.triu(np.ones((3, 3)))[1:])
        ),
        None if learner else enumerate_monotone_rules(table, uses, 3),
        OUTPUT_MEASURES + OUTPUT_MEASURES[:2] + SELECTION_MEASURES[:1],
        [*SELECTION_DEFINITIONS, *OUTPUT_DEFINITIONS, "calibration", "test_fairness"],
        options,
    )


def generate_single_slot_case(rng):
    table, options = generate_random_people(rng, 6), generate_weight_options(rng)
    table["open"] = rng.random(6) < choose_option(rng, [1, 0.7])
    table["job"], table["shop"] = rng.integers(-1, 6, 6), rng.integers(0, 6, 6)
    values, rules = np.c_[table[["job", "shop"]], np.zeros(6)], enumerate_assignments(6, 3)
    values[~table["open"], 0] = 0
    fields = {
        "selected": np.array([1.0, 1, 0]),
        "one_vs_rest_masks": tuple(np.eye(3)[:2]),
        "values": values,
    }
    attributes = {"loss": reference.lost_value}
    return Case(
        "fo.SingleSlot({'job': 'job', 'shop': 'shop'}, ['g', 'h'], {'job': 'open'})",
        table,
        create_context(table, options, ["job", "shop", "none"], attributes, **fields),
        rules[~rules[:, ~table["open"], 0].any(axis=1)],
        SELECTION_MEASURES + VALUE_MEASURES,
        SELECTION_DEFINITIONS,
        options,
    )


def generate_selection_case(rng):
    table, size = (
        generate_random_people(rng, 7),
        choose_option(rng, [None, 2, 3, (2, 4), (None, 3)]),
    )
    minimum, maximum = size if isinstance(size, tuple) else (size, size)
    rules, values = enumerate_assignments(7, 2), table[["other", "other"]].to_numpy()
    chosen = rules[..., 1].sum(axis=1)
    fields = {"selected": np.array([0, 1.0]), "values": values}
    return Case(
        f"fo.Selection({size}, 'other')",
        table,
        create_context(table.assign(person=range(7)), {}, [False, True], **fields),
        rules[(chosen >= (minimum or 0)) & (chosen <= (maximum or 7))],
        [*SELECTION_MEASURES, "total_value", "chance", "chance"],
        [
            *SELECTION_DEFINITIONS,
            *(name + PARTIES for name in ("envy_free", "proportional", "exact_division")),
        ],
    )


def generate_division_case(rng):
    agents, items = ["a", "b", "c"][: choose_option(rng, [2, 3])], ["p", "q", "r", "s"]
    table = pd.DataFrame(
        rng.integers(choose_option(rng, [0, 1, -4]), 9, (len(agents), 4)), agents, items
    )
    choices = {
        "capacity": choose_option(rng, [2, 3, (1, 2)]),
        "copies": {"p": 2},
        "entitlements": [1, 2, 1.5][: len(agents)],
        "forbidden": [("a", "q")],
        "clashes": [["p", "r"]],
        "leftovers": True,
        "categories": {"kind": (["q", "r", "s"], 2)},
        "divisible": ["s"],
        **choose_option(rng, [{"subsidy": True}, {"rent": 6, "capacity": 3}]),
    }
    fields = {name: value for name, value in choices.items() if rng.random() < 0.17}
    if "rent" in fields:
        fields["capacity"] = 3
    if "divisible" in fields:
        fields.pop("categories", None)
    values, copies = (
        table.to_numpy(float, copy=True),
        np.array([2 if "copies" in fields else 1, 1, 1, 1]),
    )
    values[0, 1] *= "forbidden" not in fields
    allocations = enumerate_assignments(len(agents) * 4, 2)[..., 1].reshape(-1, len(agents), 4)
    is_indivisible = np.array([1, 1, 1, "divisible" not in fields])
    allocations = allocations[is_allowed_allocation(allocations, fields, copies, is_indivisible)]
    entitlements = np.array(fields.get("entitlements", [1.0] * len(agents)))
    attributes = {
        "rights": entitlements / entitlements.mean(),
        "everything": values @ copies - fields.get("rent", 0),
        "payments": np.zeros(len(agents)),
        "whole": is_indivisible,
        "splits": allocations,
    }
    context = create_context(
        pd.DataFrame({"agent": agents}), {}, items, attributes, values=values, selected=np.ones(4)
    )
    rules = allocations[allocations[:, 0, 1] == 0] if "forbidden" in fields else allocations
    return Case(
        f"fo.Division(**{fields})",
        table,
        context,
        None if {"rent", "subsidy"} & set(fields) else rules,
        [*AGENT_MEASURES[: 5 if {"rent", "subsidy"} & set(fields) else 3], "total_value"],
        CRITERIA,
    )


def is_allowed_allocation(allocations, fields, copies, is_indivisible):
    given, held = allocations.sum(axis=1), allocations @ is_indivisible
    capacity = fields.get("capacity", 4)
    minimum, maximum = capacity if isinstance(capacity, tuple) else (0, capacity)
    allowed = (given <= copies if "leftovers" in fields else given == copies).all(axis=1)
    allowed &= ((held >= minimum) & (held <= maximum)).all(axis=1)
    if "clashes" in fields:
        allowed &= (allocations @ [1, 0, 1, 0] <= 1).all(axis=1)
    if "categories" in fields:
        allowed &= (allocations @ [0, 1, 1, 1] <= 2).all(axis=1)
    return allowed


DECISIONS = {
    "score": generate_binary_case,
    "no label": lambda rng: generate_binary_case(rng, label=None),
    "learner": lambda rng: generate_binary_case(rng, learner=True),
    "classes": generate_multiclass_case,
    "labelled classes": lambda rng: generate_multiclass_case(rng, "class"),
    "regression": generate_regression_case,
    "learned regression": lambda rng: generate_regression_case(rng, learner=True),
    "single slot": generate_single_slot_case,
    "selection": generate_selection_case,
    "division": generate_division_case,
}


class SpecGenerator:
    """Generates expressions that usually suit the decision, and occasionally do not."""

    def __init__(self, rng, case):
        self.rng, self.case, self.context = rng, case, case.context
        self.is_division = "Division" in case.decision
        self.has_labels = self.context.labels is not None

    def choose_option(self, *options):
        return choose_option(self.rng, options)

    def draw_bernoulli(self, probability):
        return self.rng.random() < probability

    def generate_groups(self):
        return (
            "'agent'" if self.is_division else self.choose_option("'g'", "'g'", "'h'", "['g', 'h']")
        )

    def generate_actions(self):
        actions = self.context.actions
        return repr(self.choose_option(*actions, actions[1:]))

    def add_random_filter(self, text):
        if not self.draw_bernoulli(0.2):
            return text
        if self.is_division:
            return text + self.choose_option(".where(agent='a')", ".where(agent=['a', 'b'])")
        return text + self.choose_option(
            ".where(h='x')", ".where(g='a')", ".where(g=['a', 'b'], h='y')"
        )

    def generate_atom(self, names=None):
        if self.draw_bernoulli(0.02):
            names = (
                SELECTION_MEASURES
                + LABEL_MEASURES
                + OUTPUT_MEASURES
                + VALUE_MEASURES
                + AGENT_MEASURES
                + ["chance"]
            )
        elif names is None and self.draw_bernoulli(0.12):
            return self.add_random_filter(
                f"fo.{self.choose_option('rate', 'count')}({self.generate_actions()})"
            )
        name = self.choose_option(*(names or self.case.measures))
        takes_of = name in SELECTION_MEASURES + LABEL_MEASURES[3:] + RATIOS
        if self.draw_bernoulli(
            0.9 if takes_of and self.context.selected is None else 0.15 * takes_of + 0.01
        ):
            name += f".of({self.generate_actions()})"
        return self.add_random_filter(f"fo.{name}")

    def generate_linear(self):
        text = self.generate_atom()
        if self.draw_bernoulli(0.2):
            sign, factor = self.choose_option("+", "-"), self.choose_option(0.5, 2)
            text = f"({text} {sign} {factor} * {self.generate_atom()})"
        return (
            f"({self.choose_option(-1, 3)} * {text} + 0.25)" if self.draw_bernoulli(0.1) else text
        )

    def generate_vector(self):
        text = self.generate_linear()
        return (
            text
            if has_groups(text) and self.draw_bernoulli(0.9)
            else f"{text}.by({self.generate_groups()})"
        )

    def generate_scalar(self):
        text = self.generate_linear()
        return f"{text}.sum()" if has_groups(text) else text

    def generate_nonlinear(self, direction):
        """Return a concave measure if `direction` is 1, or a convex one if it is -1."""
        if direction < 0 and self.draw_bernoulli(0.3):
            if self.is_division:
                return f"fo.envy.{self.choose_option('max', 'sum')}()"
            given = self.choose_option("", "", ", given='h'")
            text = self.add_random_filter(f"fo.{self.choose_option(*DIVERGENCES)}('g'{given})")
        else:
            operation = "min" if direction > 0 else self.choose_option("max", "gap")
            text = self.add_random_filter(f"{self.generate_vector()}.{operation}()")
            if self.draw_bernoulli(0.1):
                outer = self.choose_option("sum", "min" if direction > 0 else "max")
                text += f".by({self.generate_groups()}).{outer}()"
        return f"({text} + 0.5 * {self.generate_scalar()})" if self.draw_bernoulli(0.25) else text

    def generate_objective(self):
        direction = self.choose_option(1, -1)
        if self.draw_bernoulli(0.15):
            return (
                "maximize",
                f"fo.{self.choose_option('leximin', 'nash')}({self.generate_vector()})",
            )
        text = self.choose_option(
            self.generate_scalar, self.generate_scalar, lambda: self.generate_nonlinear(direction)
        )()
        if self.draw_bernoulli(0.08):
            text = f"{self.generate_vector()}.sum()"
        elif self.draw_bernoulli(0.08):
            text = f"({self.generate_scalar()} - 2 * {self.generate_nonlinear(-direction)})"
        return "maximize" if direction > 0 else "minimize", text

    def choose_limit_level(self, text, direction):
        """Return a level near that of a random rule, so that it often binds or is infeasible."""
        rows, action_count = len(self.context.weights), len(self.context.actions)
        rules = self.case.rules
        if rules is None or not len(rules):
            rules = np.eye(action_count)[self.rng.integers(action_count, size=(9, rows))]
        probabilities = rules[self.rng.integers(len(rules), size=2)].mean(axis=0, keepdims=True)
        try:
            values = np.ravel(
                parse_reference(text).evaluate_groups(
                    self.context.with_probabilities(probabilities)
                )
            )
        except reference.UnsupportedMeasureError, KeyError:
            return 0.5
        values = values[np.isfinite(values)]
        return round(float(-direction * max(-direction * values)), 2) if len(values) else 0.5

    def generate_limit(self):
        direction = self.choose_option(1, -1)
        text = self.choose_option(
            self.generate_linear, self.generate_vector, lambda: self.generate_nonlinear(direction)
        )()
        if self.has_labels and self.draw_bernoulli(0.2):
            text = self.generate_atom(RATIOS) + self.choose_option(
                "", ".by('g')", f".by('g').{'min' if direction > 0 else 'max'}()"
            )
        level = self.choose_limit_level(text, direction)
        if self.draw_bernoulli(0.12):
            return self.choose_option(
                f"{text}.equals({level})", f"{text}.between({level - 1}, {level})"
            )
        return f"{text} {'>=' if direction > 0 else '<='} {level}"

    def generate_parity_arguments(self, given=False):
        text = self.choose_option("", ", within=0.05", ", within=0.3", ", ratio=0.8")
        text += ", against='overall'" if self.draw_bernoulli(0.2) else ""
        if given or self.draw_bernoulli(0.15):
            return f"'g', given='h'{text}"
        return self.generate_groups() + text

    def generate_definition(self):
        everything = (
            SELECTION_DEFINITIONS
            + LABEL_DEFINITIONS
            + OUTPUT_DEFINITIONS
            + CRITERIA
            + ["calibration"]
        )
        name = self.choose_option(
            *(everything if self.draw_bernoulli(0.04) else self.case.definitions)
        )
        if name.endswith(")"):
            return f"fo.{name}"
        if name in ("calibration", "test_fairness"):
            return f"fo.{name}('g', within={self.choose_option(0, 0.1, 0.4)})"
        at = ", at=[0.4, 0.8]" if name == "threshold_parity" else ""
        return f"fo.{name}({self.generate_parity_arguments(name == 'conditional_parity')}{at})"

    def generate_rare_requirement(self):
        level = self.choose_option(0.2, 0.5, 1, {"a": 0.4, "b": 0.6})
        min_size, scale, slack = (
            self.choose_option(1, 3),
            self.choose_option(0.5, 2),
            self.choose_option(0, 0.1),
        )
        return self.choose_option(
            f"fo.bounded_group_loss('g', {level})",
            f"fo.bounded_group_loss('g', {level}, {self.generate_atom()})",
            f"fo.subgroup_parity({self.generate_atom()}, ['g', 'h'], within=0.2, {min_size=})",
            f"fo.individual_fairness('score', {scale=}, {slack=})",
        )

    def generate_requirement(self):
        def generate_parity():
            return f"fo.parity({self.generate_linear()}, {self.generate_parity_arguments()})"

        generators = [self.generate_limit] * 3 + [self.generate_definition] * 4
        text = self.choose_option(
            *generators,
            *(
                []
                if self.is_division and self.draw_bernoulli(0.8)
                else [generate_parity, self.generate_rare_requirement]
            ),
        )()
        is_one_draw = self.is_division or "Selection" in self.case.decision
        if self.draw_bernoulli(0.3 if is_one_draw else 0.02):
            return f"fo.always({text})"
        has_fractional_count = "fo.count(" in text and re.search(r"\d\.\d*[1-9]", text)
        return f"fo.relax_to_expectation({text})" if is_one_draw and has_fractional_count else text


def has_groups(text):
    return bool(parse_reference(text).axes)


def generate_case(decision_type, seed):
    rng = create_rng(decision_type, seed)
    case = DECISIONS[decision_type](rng)
    generator = SpecGenerator(rng, case)
    case.sense, case.objective = generator.generate_objective()
    case.require = {
        f"r{k}": generator.generate_requirement()
        for k in range(generator.choose_option(0, 1, 1, 1, 2, 2, 3))
    }
    case.randomize = generator.draw_bernoulli(
        0.9 if "class" in decision_type or "slot" in decision_type else 0.65
    )
    named = {name for name in AGENT_MEASURES if f"fo.{name}" in case.objective}
    if decision_type == "division" and named == {"utility"}:
        case.context.attributes["entitled"] = case.context.attributes["rights"]
    if "regression" in decision_type:
        loss = re.search(r"fo.(squared|absolute|log)_loss|$", str(case))[0]
        case.context.attributes["loss"] = parse_reference(loss or "fo.squared_loss")
    return case


def generate_lexicographic_case(decision_type, seed):
    """Return a case with two objectives, a limit per group and, if it applies, `ChangeCount`."""
    rng = create_rng(decision_type, seed, "lexicographic")
    case = DECISIONS[decision_type](rng)
    case.options.pop("confidence", None)
    generator = SpecGenerator(rng, case)
    if not generator.is_division:
        case.data["old"] = case.context.columns["old"] = rng.choice(
            case.context.actions, len(case.data)
        )
        case.decision = case.decision.replace("['g', 'h']", "['g', 'h', 'old']")
        case.measures = [*case.measures, *["ChangeCount('old')"] * (len(case.measures) // 2)]
    case.sense = generator.choose_option("maximize", "minimize")
    direction = 1 if case.sense == "maximize" else -1
    case.objective, case.second_objective = generator.generate_scalar(), generator.generate_scalar()
    if generator.draw_bernoulli(0.3):
        case.objective = f"{generator.generate_vector()}.{'min' if direction > 0 else 'max'}()"
    measure, column = generator.generate_scalar(), "agent" if generator.is_division else "g"
    direction = generator.choose_option(1, -1)
    limits = {
        group: generator.choose_limit_level(f"{measure}.where({column}={group!r})", direction)
        for group in "ab"
    }
    limit = f"{measure}.by({column!r}) {'>=' if direction > 0 else '<='} {limits}"
    is_fractional = any(level % 1 for level in limits.values())
    case.require = {"r0": f"fo.relax_to_expectation({limit})" if is_fractional else limit}
    case.randomize = "old" in case.decision or generator.draw_bernoulli(0.6)
    return case
