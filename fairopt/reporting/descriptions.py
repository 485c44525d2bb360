"""Descriptions of objectives and requirements for readers who do not know fairopt."""

from collections.abc import Mapping, Sequence

from fairopt._util.formatting import format_list, format_number, join_phrases, quote_value
from fairopt.spec.atoms import ActionSelector, Divergence, LinearStatistic, Term
from fairopt.spec.change_count import ChangeCount
from fairopt.spec.constraints import (
    AllOf,
    BoundConstraint,
    DrawConstraint,
    ExPostConstraint,
    GroupBoundConstraint,
    Requirement,
)
from fairopt.spec.disjunction import Disjunction
from fairopt.spec.individual_fairness import LipschitzConstraint
from fairopt.spec.measures import (
    Aggregation,
    Filter,
    GroupBy,
    Measure,
    Named,
    Sum,
    Welfare,
    WithPositiveActions,
)
from fairopt.spec.requirements import Calibration, Parity
from fairopt.spec.spec import Spec
from fairopt.spec.subgroup_fairness import SubgroupParity

MEANINGS = {
    "accuracy": "the share of decisions that match the true outcome",
    "balanced_accuracy": "the mean, over the true outcomes, of the share decided correctly",
    "error_rate": "the share of decisions that are wrong",
    "selection_rate": "the share who are selected",
    "true_positive_rate": "the share selected among those whose true outcome is positive",
    "false_negative_rate": "the share not selected among those whose true outcome is positive",
    "false_positive_rate": "the share selected among those whose true outcome is negative",
    "true_negative_rate": "the share not selected among those whose true outcome is negative",
    "precision": "the share of the selected whose true outcome is positive",
    "negative_predictive_value": "the share of the unselected whose true outcome is negative",
    "error_ratio": "the number wrongly passed over for each one wrongly selected",
    "loss": "the average error",
    "squared_loss": "the average squared error",
    "absolute_loss": "the average size of the error",
    "mean_output": "the average prediction",
    "positive_class_score": "the average score of those whose true outcome is positive",
    "negative_class_score": "the average score of those whose true outcome is negative",
    "total_value": "the total value",
    "exposure": "the mean position weight per item",
    "exposure_per_relevance": "the total position weight over the total relevance",
    "ndcg": "the mean share of its best possible value that a list attains",
    "cost": "the average cost per person",
    "non_selection_rate": "the share who are not selected",
    "count()": "the number selected",
    "chance": "each person's chance of selection",
    "chance_per_ticket": "each person's chance of selection per ticket",
    "utility": "each agent's value of what they get",
    "envy": "the most by which an agent prefers another's bundle to their own",
    "envy up to one": "an agent's envy of another, once the item that matters most is set aside,",
    "envy up to any": "an agent's envy of another, once any one item is set aside,",
    "shortfall": "the amount by which an agent falls short of their due share of everything",
    "maximin shortfall": "the amount by which an agent falls short of their maximin share (what "
    "they could secure by dividing and choosing last)",
    "deviation": "the most by which any agent's value of any bundle differs from its due share",
    "satisfaction": "each agent's value as a share of what everything is worth to them",
}
_ACTION_PHRASES = {ActionSelector.POSITIVE: "selected", ActionSelector.NEGATIVE: "not selected"}
_LABEL_PHRASES = {
    ActionSelector.POSITIVE: "the outcome is positive",
    ActionSelector.NEGATIVE: "the outcome is negative",
}
_AGGREGATION_NAMES = {
    "min": "lowest",
    "max": "highest",
    "sum": "sum",
    "mean": "mean",
    "gap": "highest less the lowest",
}


def describe_objective(spec: Spec) -> str:
    first, *others = (_describe_aim(objective, spec.sign) for objective in spec.objectives)
    return " ".join([first, *(f"Among equally good answers, t{text[1:]}" for text in others)])


def _describe_aim(objective: Measure, sign: int) -> str:
    match objective:
        case Sum(terms=((-1, inner),), constant=0):
            return _describe_aim(inner, -sign)
        case Welfare(kind="leximin", inner=inner):
            return (
                f"The aim is to make the lowest of {describe_measure(inner)} as high as it can "
                "be, then the next lowest, and so on. The figure given is the lowest."
            )
        case Welfare(kind="greedy"):
            return (
                "The aim is the most first choices, then the most second choices, and so on. The "
                "figure given is the number of first choices."
            )
        case Welfare(kind="generous"):
            return (
                "The aim is the most assigned pairs, then the fewest at the worst rank, then at "
                "the next worst, and so on. The figure given is the number of assigned pairs."
            )
        case Welfare(inner=inner):
            return (
                f"The aim is the highest geometric mean of {describe_measure(inner)}, which "
                "favours those who have least (Nash welfare)."
            )
    direction = "high" if sign > 0 else "low"
    return f"The aim is to make {describe_measure(objective)} as {direction} as it can be."


def describe_prediction(label: str | None, input_columns: Sequence[str]) -> str:
    target = "an outcome" if label is None else f"the outcome {label!r}"
    return f"A rule predicts {target} from {format_list(input_columns)}."


def describe_requirement(requirement: Requirement) -> str:
    return " ".join(
        f"{text[0].upper()}{text[1:]}." for text in map(_describe_clause, requirement.clauses)
    )


def _describe_clause(clause: Requirement) -> str:
    match clause:
        case ExPostConstraint():
            return f"in every draw, {_describe_clause(clause.inner)}"
        case BoundConstraint(low=float() | int() as low, high=float() | int() as high):
            interval = (
                format_number(low)
                if low == high
                else f"from {format_number(low)} to {format_number(high)}"
            )
            return f"{describe_measure(clause.measure)} is {interval}"
        case BoundConstraint(low=low, high=high):
            side = (
                f"most {format_number(high or 0)}" if low is None else f"least {format_number(low)}"
            )
            return f"{describe_measure(clause.measure)} is at {side}"
        case GroupBoundConstraint():
            relation = "at most" if clause.low is None else "at least"
            relation = relation if None in (clause.low, clause.high) else "within"
            return (
                f"{describe_measure(clause.measure.children[0])} is {relation} the "
                f"limit{'s' * (relation == 'within')} given for it"
            )
        case Disjunction():
            prefix = f"for each group by {format_list(clause.columns)}, " if clause.columns else ""
            conjunctions = (
                " and ".join(map(_describe_clause, a.clauses)) for a in clause.alternatives
            )
            return f"{prefix}either {', or '.join(conjunctions)}"
        case DrawConstraint():
            return clause.describe_meaning()
        case Parity():
            strata = f"among people alike in {format_list(clause.given)}, " if clause.given else ""
            return f"{strata}{describe_measure(clause.measure)} {_describe_parity(clause)}"
        case SubgroupParity():
            return (
                f"{describe_measure(clause.measure)} is within {format_number(clause.within)} of "
                f"everyone's in each subgroup of {clause.min_size:,} or more people that is "
                f"defined by up to {clause.depth} of {format_list(clause.over)}"
            )
        case Calibration():
            other = "every other group's" if clause.as_test else "that score"
            return (
                f"in each group by {format_list(clause.by)}, the share of positive outcomes among "
                f"people with the same score is within {format_number(clause.within)} of {other}"
            )
        case LipschitzConstraint():
            features = format_list(clause.distance.features)
            return f"people who are similar in {features} get similar odds"
    raise TypeError(f"unknown requirement: {clause}")


def _describe_parity(parity: Parity) -> str:
    by, is_overall = format_list(parity.by), parity.against == "overall"
    if parity.ratio is not None:
        other = "everyone's, and the reverse" if is_overall else "the highest group's"
        return f"is, in every group by {by}, at least {format_number(parity.ratio)} times {other}"
    if not parity.within:
        return f"is the same in every group by {by}"
    pair = f"any group by {by} and everyone" if is_overall else f"any two groups by {by}"
    return f"differs by at most {format_number(parity.within)} between {pair}"


def describe_measure(measure: Measure) -> str:
    """Describe `measure`, or return its formula if it has no description."""
    if str(measure) in MEANINGS:
        return MEANINGS[str(measure)]
    match measure:
        case GroupBy():
            columns = format_list(measure.columns)
            return f"{describe_measure(measure.inner)} in each group by {columns}"
        case Filter():
            conditions = (
                f"{c!r} is {join_phrases(map(quote_value, v), 'or')}" for c, v in measure.conditions
            )
            inner = describe_measure(measure.inner)
            return f"{inner} among those whose {' and '.join(conditions)}"
        case WithPositiveActions():
            actions = format_list(measure.actions)
            return f"{describe_measure(measure.inner)} (taking {actions} as selected)"
        case Aggregation():
            operation = _AGGREGATION_NAMES[measure.operation]
            return f"the {operation} of {describe_measure(measure.inner)}"
        case ChangeCount():
            return f"the number of decisions that differ from those in {measure.column!r}"
        case Divergence():
            return (
                f"how much the decision tells about {format_list(measure.by_columns)} ({measure})"
            )
        case Named():
            return quote_value(measure.name)
        case Sum():
            phrases = [
                ("minus " if factor < 0 else "plus ")
                + ("" if abs(factor) == 1 else f"{format_number(abs(factor))} times ")
                + describe_measure(inner)
                for factor, inner in measure.terms
            ]
            if constant := measure.constant:
                phrases.append(
                    f"{'minus' if constant < 0 else 'plus'} {format_number(abs(constant))}"
                )
            return ", ".join(phrases).removeprefix("plus ")
        case LinearStatistic():
            return _describe_statistic(measure)
    return str(measure)


def _describe_statistic(measure: LinearStatistic) -> str:
    function, _, arguments = measure.name.removesuffix(")").partition("(")
    match function:
        case "rate" | "count":
            noun = "share" if function == "rate" else "number"
            return f"the {noun} who get the decision {arguments}"
        case "total":
            return f"the total of {arguments} over those selected"
        case "payoff" | "ActionPayoff":
            return f"the average gain per person ({'; '.join(map(_describe_gain, measure.terms))})"
    return measure.name.replace("_", " ")


def _describe_gain(term: Term) -> str:
    amount = format_number(term.factor) if term.column is None else f"the column {term.column!r}"
    action, label = (
        f"{prefix} {format_list(selector)}"
        if isinstance(selector, tuple)
        else names.get(selector, "")
        for selector, prefix, names in (
            (term.action, "the decision is", _ACTION_PHRASES),
            (term.label, "the outcome is", _LABEL_PHRASES),
        )
    )
    return f"{amount} if {' and '.join(filter(None, [action, label]))}"


def build_glossary(requirements: Mapping[str, Requirement]) -> dict[str, str]:
    """Return the description of each requirement that `label_requirement` calls by its name."""
    return {
        name: describe_requirement(requirement)
        for name, requirement in requirements.items()
        if label_requirement(name, requirement) == name
    }


def label_requirement(name: str, requirement: Requirement) -> str:
    """Return `name`, or a description if the name is only the requirement's code."""
    is_code = name.startswith(str(requirement)) and any(symbol in name for symbol in "=(_")
    if not is_code or isinstance(requirement, AllOf):
        return name
    return describe_requirement(requirement).removesuffix(".")
