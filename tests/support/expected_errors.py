"""Predicts which errors a random spec may raise, without calling fairopt.

Each `predict_*` function returns regular expressions. An error is expected only if its message
matches one, so an empty list means that the call must succeed.
"""

import re
from contextlib import contextmanager

import numpy as np

import fairopt as fo
from tests.support import reference_evaluator as reference
from tests.support.random_specs import parse_reference

RATIO = r"precision|predictive_value|error_ratio|predictive_parity|conditional_use|treatment_eq"
DIVERGENCE = r"mutual_information|kl_divergence|jensen_shannon|hellinger"
NONLINEAR = rf"\.(min|max|gap)\(\)|total_variation|{DIVERGENCE}"
CALIBRATION = r"calibration|test_fairness"
LAZY_CONSTRAINT = r"subgroup_parity|individual_fairness"
LABEL_RATE = r"(true|false)_(posi|nega)tive_rate|balanced_acc|equal_opp|equalized|predictive_eq"
LABEL_MEASURE = rf"{LABEL_RATE}|{RATIO}|accuracy|error_rate|payoff|cost\(|bounded_group_loss"
PER_ENTITY = r"fo\.(chance|utility|weighted_utility|payment|subsidy|envy)\b"
TOTAL = r"count\(|total\(|total_value"
UNSUPPORTED_MEASURE = (
    "is a measure of a|needs a decision|must say which counts as selected|selects no one"
    "|needs a column per person|a division has no column|is not an action|is for a "
)


def contains_pattern(pattern, *texts):
    return any(re.search(pattern, text) for text in texts)


def select_patterns(conditions):
    return [pattern for pattern, is_expected in conditions.items() if is_expected]


def evaluate_reference(case):
    """Return whether any expression is (meaningless for the decision, undefined on the data)."""
    shape = (1, len(case.context.weights), len(case.context.actions))
    context = case.context.with_probabilities(np.full(shape, 1 / shape[2]))
    is_meaningless = is_undefined = False
    for text in filter(None, [case.objective, case.second_objective, *case.require.values()]):
        expression = parse_reference(text)
        try:
            if isinstance(expression, reference.Measure):
                is_undefined |= not len(expression.evaluate_terms(context))
            else:
                is_undefined |= not len(expression.compute_slacks(context))
        except reference.UnsupportedMeasureError, KeyError:
            is_meaningless = True
    return is_meaningless, is_undefined


def predict_solve_errors(case):
    requirements, decision = list(case.require.values()), case.decision
    texts = [case.objective, case.second_objective, *requirements]
    is_meaningless, is_undefined = evaluate_reference(case)
    is_allocation = contains_pattern("Selection|Division", decision)
    has_confidence = "confidence" in case.options
    per_draw = [text for text in requirements if parse_reference(text).in_every_draw]
    parities = [
        text for text in requirements if contains_pattern(r"fo\.(subgroup_)?parity\(", text)
    ]
    return select_patterns(
        {
            UNSUPPORTED_MEASURE: is_meaningless,
            "is undefined on these data|has nothing to compare": is_undefined,
            "does not depend on which action": contains_pattern(
                r"ChangeCount\('old'\)\.of", *texts
            ),
            "nothing in this spec uses entitlements": case.second_objective
            and "entitlements" in decision
            and not contains_pattern("weighted_utility", *texts),
            "is not convex": contains_pattern(
                rf"({NONLINEAR}).*\.(equals|between)\(", *requirements
            ),
            "samples each row independently": per_draw and case.randomize and not is_allocation,
            r"not always\(\)": contains_pattern(f"{LAZY_CONSTRAINT}|{DIVERGENCE}", *per_draw),
            "a person's chance is 0 or 1": contains_pattern(
                r"fo\.chance", *(per_draw if case.randomize else texts)
            ),
            "individual fairness is for a": contains_pattern("individual_fairness", *requirements)
            and contains_pattern("Regression|Division|learner", decision),
            "rule reads only the metric's features": contains_pattern(
                "individual_fairness", *requirements
            )
            and contains_pattern(r"Classification\('score', \S+ \['", decision),
            "is about loss, but without label=": "Regression('score', None" in decision
            and contains_pattern("_loss", *requirements),
            "is a total, so no group's can match": contains_pattern(
                f"({TOTAL}).*(overall|min_size)", *parities
            ),
            "parity needs one linear measure": contains_pattern(PER_ENTITY, *parities),
            "is not defined with payments": contains_pattern("rent|subsidy", decision)
            and contains_pattern("equitable|exact_division|maximin_share|up_to", *requirements),
            "confidence= can bound .* only on observed labels": has_confidence
            and contains_pattern(r"Classification\(('score'|\{.*\}), None", decision)
            and contains_pattern(f"{LABEL_RATE}|{RATIO}", *texts),
            "confidence= has no bound": has_confidence
            and contains_pattern(f"{RATIO}|{CALIBRATION}|{LAZY_CONSTRAINT}", *requirements),
        }
    )


def predict_export_errors(case):
    text, decision = str(case), case.decision
    has_per_draw_limit = any(
        parse_reference(each).holds_per_draw(decision) for each in case.require.values()
    )
    return select_patterns(
        {
            "take a series of programs": contains_pattern(
                f"leximin|nash|{DIVERGENCE}|{LAZY_CONSTRAINT}", text
            ),
            "a learner's rules cannot be listed": "learner=" in decision,
            "several classes and observed labels": "'class'" in decision
            and contains_pattern(LABEL_MEASURE, text),
            "describes the single offset vectors": not case.randomize
            and contains_pattern(r"SingleSlot|Classification\(\{", decision),
            "is no single LP": case.randomize
            and (has_per_draw_limit or contains_pattern("clashes|categories|divisible", decision)),
        }
    )


def predict_frontier_errors(requirement):
    has_two_limits = contains_pattern(r"\.(equals|between)\(|exact_division", requirement)
    has_limit_per_group = contains_pattern(r"bounded_group_loss\('g', \{", requirement)
    return select_patterns(
        {"has two limits": has_two_limits, "different kinds of limit": has_limit_per_group}
    )


def assert_expected_error(error, patterns):
    assert any(contains_pattern(pattern, str(error)) for pattern in patterns), (
        f"unexpected {type(error).__name__}: {error} Expected one of: {patterns}"
    )


@contextmanager
def allow_errors(patterns):
    """Suppress a SpecError or DataError that matches `patterns`, and fail on any other."""
    try:
        yield
    except (fo.SpecError, fo.DataError) as error:
        assert_expected_error(error, patterns)
