"""Binds a solved spec to other rows than those that it was solved on."""

from dataclasses import replace

from fairopt.compiler.missing_values import validate_allow_missing
from fairopt.compiler.problem import Problem
from fairopt.data.column_validation import Data
from fairopt.data.dataframe_adapters import get_column_names, is_lazy
from fairopt.data.dataset import SAMPLE_COUNT
from fairopt.engine.adaptive_binning import aggregate_for_rules
from fairopt.engine.binding import bind_policy
from fairopt.errors import DataError
from fairopt.rules.lottery import Lottery
from fairopt.rules.rule import Rule
from fairopt.spec.decision import BindOptions
from fairopt.spec.spec import Spec


def bind_new_rows(
    spec: Spec, policy: Rule | Lottery, data: Data, options: BindOptions, defaults: BindOptions
) -> Problem:
    """Return the problem on `data`. The solve's `defaults` apply to the columns that it has."""
    names = get_column_names(data)
    count = options.count or (defaults.count if defaults.count in names else None)
    weight = options.weight or (defaults.weight if defaults.weight in names else None)
    allowed = (*defaults.allow_missing, *validate_allow_missing(options.allow_missing, data))
    rules = [policy] if isinstance(policy, Rule) else []
    if is_lazy(data):
        data = aggregate_for_rules(rules, spec.decision, options.measures, (data, count, weight))
        count = SAMPLE_COUNT
    options = replace(options, count=count, weight=weight, allow_missing=allowed)
    problem = bind_policy(spec, data, options, policy.actions, rules[0].uses if rules else ())
    if problem.action_space.actions != policy.actions:
        raise DataError(
            "the lottery is for other items. Pass values for the same columns, in order."
        )
    return problem
