"""A NumPy reference implementation of the documented spec language, independent of fairopt.

A spec's source text is evaluated with this module as `fo`. A measure returns one value per rule in
a batch: NaN where the rule makes it undefined, or None where the data do. A requirement returns
slacks that must be nonnegative.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, permutations

import numpy as np
from scipy.special import rel_entr


class UnsupportedMeasureError(Exception):
    """The measure is not defined for this decision, so fairopt must reject it."""


@dataclass(frozen=True)
class EvaluationContext:
    """The data and `probabilities[rule, row, action]`, with the active group and filters."""

    columns: dict
    weights: np.ndarray
    actions: list
    selected: np.ndarray | None = None
    one_vs_rest_masks: tuple = ()
    labels: np.ndarray | None = None  # [row, action], or a regression's targets
    values: np.ndarray | None = None
    attributes: dict = field(default_factory=dict)
    probabilities: np.ndarray | None = None
    group: dict = field(default_factory=dict)
    filters: tuple = ()

    def get_required(self, name):
        results = getattr(self, name, self.attributes.get(name))
        if results is None:
            raise UnsupportedMeasureError(name)
        return results

    def build_action_mask(self, actions):
        if not set(coerce_list(actions)) <= set(self.actions):
            raise UnsupportedMeasureError(actions)
        return np.array([action in coerce_list(actions) for action in self.actions], float)

    def get_group_mask(self):
        rows = self.weights > 0
        for column, value in self.group.items():
            rows = rows & (self.columns[column] == value)
        return rows

    def get_filtered_weights(self):
        rows = self.get_group_mask()
        for column, values in self.filters:
            rows = rows & np.isin(self.columns[column], values)
        return rows * self.weights

    def is_group_included(self):
        return all(self.group[c] in values for c, values in self.filters if c in self.group)

    def list_group_keys(self, axes):
        if any(axis not in self.columns for axis in axes):
            raise UnsupportedMeasureError(axes)
        results = {
            tuple(self.columns[a][row] for a in axes)
            for row in np.flatnonzero(self.get_group_mask())
        }
        return [dict(zip(axes, key, strict=True)) for key in sorted(results)]

    def with_probabilities(self, probabilities):
        return replace(self, probabilities=probabilities)

    def restrict_to_group(self, key):
        return replace(self, group={**self.group, **key})

    def sum_gains(self, gain):
        return (self.probabilities * gain).sum(axis=2) @ self.get_filtered_weights()


def coerce_list(value):
    return list(value) if isinstance(value, list | tuple) else [value]


class Measure:
    def __init__(self, evaluate_at, axes=(), compute_terms=None, is_total=False):
        self.evaluate_at, self.axes, self.compute_terms = (
            evaluate_at,
            list(dict.fromkeys(axes)),
            compute_terms,
        )
        self.is_total = is_total  # it consists only of counts and totals

    def _derive_measure(self, evaluate_at, axes, compute_terms=None):
        return Measure(evaluate_at, axes, compute_terms, self.is_total)

    def evaluate_groups(self, context, key=None):
        results = (
            self.evaluate_at(context, {**(key or {}), **own})
            for own in context.list_group_keys(self.axes)
        )
        return [value for value in results if value is not None]

    def where(self, **filters):
        more = tuple((column, coerce_list(values)) for column, values in filters.items())
        return self._derive_measure(
            lambda ctx, k: self.evaluate_at(replace(ctx, filters=ctx.filters + more), k), self.axes
        )

    def by(self, columns):
        columns = coerce_list(columns)
        return self._derive_measure(
            lambda ctx, k: self.evaluate_at(ctx.restrict_to_group({c: k[c] for c in columns}), k),
            columns + self.axes,
        )

    def of(self, actions):
        return self._derive_measure(
            lambda ctx, k: self.evaluate_at(
                replace(ctx, selected=ctx.build_action_mask(actions)), k
            ),
            self.axes,
        )

    def named(self, _):
        return self

    def _reduce_groups(self, operation, minimum=1, compute_terms=None):
        def evaluate_at(context, _):
            results = self.evaluate_groups(context)
            return operation(results, axis=0) if len(results) >= minimum else None

        return self._derive_measure(evaluate_at, (), compute_terms)

    def min(self):
        return self._reduce_groups(np.min, compute_terms=self.evaluate_groups)

    def max(self):
        return self._reduce_groups(np.max, compute_terms=self.evaluate_groups)

    def sum(self):
        return self._reduce_groups(np.sum)

    def mean(self):
        return self._reduce_groups(np.mean)

    def gap(self):
        return self._reduce_groups(
            np.ptp, 2, lambda ctx: [a - b for a, b in permutations(self.evaluate_groups(ctx), 2)]
        )

    def evaluate_terms(self, context):
        """Return the terms whose minimum or maximum is this measure, which are often linear."""
        return (self.compute_terms or self.evaluate_groups)(context)

    def __add__(self, other):
        if not isinstance(other, Measure):
            return self._map_values(lambda value: value + other)

        def evaluate_at(context, key):
            own_values, other_values = (
                self.evaluate_at(context, key),
                other.evaluate_at(context, key),
            )
            return None if own_values is None or other_values is None else own_values + other_values

        return Measure(
            evaluate_at, self.axes + other.axes, is_total=self.is_total and other.is_total
        )

    def _map_values(self, change):
        return self._derive_measure(
            lambda ctx, k: None if (v := self.evaluate_at(ctx, k)) is None else change(v), self.axes
        )

    def __mul__(self, factor):
        return self._map_values(lambda value: value * factor)

    __rmul__ = __mul__

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def _limit_groups(self, limits, sign):
        """Return the requirement that sign * (limit - value) >= 0 in each group of `limits`."""

        def compute_slacks(context):
            values = {key: self.evaluate_at(context, {self.axes[0]: key}) for key in limits}
            return [sign * (limits[key] - v) for key, v in values.items() if v is not None]

        return Requirement(compute_slacks, is_total_limit=self.is_total)

    def __le__(self, limit):
        if isinstance(limit, dict):
            return self._limit_groups(limit, 1)
        return Requirement(
            lambda context: [limit - value for value in self.evaluate_terms(context)],
            is_total_limit=self.is_total,
        )

    def __ge__(self, limit):
        if isinstance(limit, dict):
            return self._limit_groups(limit, -1)
        return Requirement(
            lambda context: [value - limit for value in self.evaluate_terms(context)],
            is_total_limit=self.is_total,
        )

    def between(self, low, high):
        return combine_requirements([self >= low, self <= high])

    def equals(self, value):
        return self.between(value, value)


@dataclass
class Requirement:
    compute_slacks: object
    in_every_draw: bool = False
    is_total_limit: bool = False

    def holds_per_draw(self, decision):
        """Return whether it applies ex post, given the source text of the decision."""
        is_one_draw = "Selection" in decision or "Division" in decision
        return self.in_every_draw or (self.is_total_limit and is_one_draw)


def combine_requirements(members):
    return Requirement(
        lambda context: [slack for each in members for slack in each.compute_slacks(context)],
        is_total_limit=all(each.is_total_limit for each in members),
    )


def relax_to_expectation(requirement):
    return Requirement(requirement.compute_slacks)


def always(requirement):
    return Requirement(requirement.compute_slacks, True)


def _create_statistic(gain, among=lambda _: 1.0):
    """Return the mean of `gain[row, action]` weighted by `among`, or its total if that is None."""

    def evaluate_at(context, _):
        amount = context.sum_gains(gain(context))
        people = 1.0 if among is None else (context.get_filtered_weights() * among(context)).sum()
        return amount / people if people > 0 and context.is_group_included() else None

    return Measure(evaluate_at, is_total=among is None)


def _get_action_mask(context, is_selected):
    return context.get_required("selected") if is_selected else 1 - context.get_required("selected")


def _get_label_probabilities(is_positive, context):
    return context.get_required("labels") @ _get_action_mask(context, is_positive)


def _get_outcome_gains(is_selected, is_positive, context):
    return np.outer(
        _get_label_probabilities(is_positive, context), _get_action_mask(context, is_selected)
    )


_tp, _fp, _fn, _tn = (
    partial(_get_outcome_gains, s, p) for s in (True, False) for p in (True, False)
)
_positives, _negatives = (
    partial(_get_label_probabilities, True),
    partial(_get_label_probabilities, False),
)


def _create_ratio(numerator, denominator):
    def evaluate_at(context, _):
        people = context.sum_gains(denominator(context))
        if not (context.get_filtered_weights() @ denominator(context)).any():
            return None
        return context.sum_gains(numerator(context)) / np.where(people > 1 - 1e-6, people, np.nan)

    return Measure(evaluate_at)


def _evaluate_balanced_accuracy(context, key):
    if len(context.actions) == 2 or "outputs" in context.attributes:
        return (0.5 * true_positive_rate + 0.5 * true_negative_rate).evaluate_at(context, key)
    recalls = [
        true_positive_rate.of(action).evaluate_at(context, key) for action in context.actions
    ]
    return None if any(recall is None for recall in recalls) else np.mean(recalls, axis=0)


def _create_loss(formula):
    return _create_statistic(
        lambda ctx: formula(ctx.get_required("targets")[:, None], ctx.get_required("outputs"))
    )


def _create_class_score(label):
    def get_class_weights(context):
        return 1 - abs(context.get_required("targets") - label)

    return _create_statistic(
        lambda ctx: np.outer(get_class_weights(ctx), ctx.get_required("outputs")), get_class_weights
    )


accuracy = _create_statistic(lambda ctx: ctx.get_required("labels"))
error_rate = _create_statistic(lambda ctx: 1 - ctx.get_required("labels"))
balanced_accuracy = Measure(_evaluate_balanced_accuracy)
selection_rate = _create_statistic(lambda ctx: ctx.get_required("selected"))
true_positive_rate, false_negative_rate = (
    _create_statistic(_tp, _positives),
    _create_statistic(_fn, _positives),
)
false_positive_rate, true_negative_rate = (
    _create_statistic(_fp, _negatives),
    _create_statistic(_tn, _negatives),
)
precision = _create_ratio(_tp, lambda ctx: _tp(ctx) + _fp(ctx))
negative_predictive_value = _create_ratio(_tn, lambda ctx: _tn(ctx) + _fn(ctx))
error_ratio = _create_ratio(_fn, _fp)
total_value = _create_statistic(lambda ctx: ctx.get_required("values") * ctx.selected, None)
lost_value = _create_statistic(
    lambda ctx: (v := ctx.get_required("values") * ctx.selected).max(1, keepdims=True) - v
)
squared_loss = _create_loss(lambda y, s: (y - s) ** 2)
absolute_loss = _create_loss(lambda y, s: abs(y - s))
log_loss = _create_loss(lambda y, s: -y * np.log(s) - (1 - y) * np.log(1 - s))
mean_output = _create_statistic(lambda ctx: ctx.get_required("outputs"))
positive_class_score, negative_class_score = _create_class_score(1), _create_class_score(0)


def rate(actions):
    return _create_statistic(lambda ctx: ctx.build_action_mask(actions))


def rate_at_least(threshold):
    return _create_statistic(lambda ctx: ctx.get_required("outputs") >= threshold)


def count(action=None):
    return _create_statistic(
        lambda ctx: (
            ctx.get_required("selected") if action is None else ctx.build_action_mask(action)
        ),
        None,
    )


def total(column):
    return _create_statistic(
        lambda ctx: np.outer(ctx.columns[column], ctx.get_required("selected")), None
    )


def ChangeCount(column):  # noqa: N802
    return _create_statistic(
        lambda ctx: np.array([[old != new for new in ctx.actions] for old in ctx.columns[column]]),
        None,
    )


def payoff(**gains):
    outcomes = {"tp": _tp, "fp": _fp, "fn": _fn, "tn": _tn}
    return _create_statistic(
        lambda ctx: sum(
            outcomes[name](ctx) * np.reshape(ctx.columns.get(gain, gain), (-1, 1))
            for name, gain in gains.items()
        )
    )


def cost(matrix):
    return _create_statistic(
        lambda ctx: sum(
            amount
            * np.outer(
                ctx.get_required("labels") @ ctx.build_action_mask(label),
                ctx.build_action_mask(action),
            )
            for label, row in matrix.items()
            for action, amount in row.items()
        )
    )


def _compute_distribution(context):
    people = context.get_filtered_weights()
    return people.sum(), np.einsum("r,kra->ka", people, context.probabilities) / max(
        people.sum(), 1e-300
    )


def _iterate_strata(context, by, given):
    """Yield each stratum's list of (group weight, action distribution)."""
    for stratum in context.list_group_keys(coerce_list(given or [])):
        inside = context.restrict_to_group(stratum)
        results = [
            _compute_distribution(inside.restrict_to_group(key))
            for key in inside.list_group_keys(coerce_list(by))
        ]
        yield [each for each in results if each[0] > 0]


def _create_divergence(formula):
    def evaluate_at(by, given, context, _):
        pairs = [
            pair
            for groups in _iterate_strata(context, by, given)
            for pair in permutations(groups, 2)
        ]
        results = [formula(p.clip(0), q.clip(0)).sum(axis=1) for (_, p), (_, q) in pairs]
        return np.max(results, axis=0) if results else None

    return lambda by, given=None: Measure(partial(evaluate_at, by, given))


total_variation = _create_divergence(lambda p, q: abs(p - q) / 2)
kl_divergence = _create_divergence(lambda p, q: rel_entr(p * (p > 1e-12), q.clip(0)))
jensen_shannon = _create_divergence(
    lambda p, q: (rel_entr(p, (p + q) / 2) + rel_entr(q, (p + q) / 2)) / 2
)
hellinger = _create_divergence(lambda p, q: (np.sqrt(p) - np.sqrt(q)) ** 2 / 2)


def mutual_information(by, given=None):
    def evaluate_at(context, _):
        strata, information = list(_iterate_strata(context, by, given)), 0.0
        for groups in filter(None, strata):
            mean = sum(n * p for n, p in groups) / sum(n for n, _ in groups)
            information += sum(n * rel_entr(p.clip(0), mean + 1e-300).sum(1) for n, p in groups)
        return (
            information / context.get_filtered_weights().sum()
            if max(map(len, strata)) > 1
            else None
        )

    return Measure(evaluate_at)


def _expand_one_vs_rest(context, compute_slacks, always_each=False):
    """With several tasks or classes, apply a parity of selection to each, one versus rest."""
    try:
        if not (always_each and context.one_vs_rest_masks):
            return compute_slacks(context)
    except UnsupportedMeasureError:
        if not context.one_vs_rest_masks:
            raise
    return [
        slack
        for mask in context.one_vs_rest_masks
        for slack in compute_slacks(replace(context, selected=mask))
    ]


def parity(measure, by, given=None, within=0, ratio=None, against="each_other", each=False):
    if measure.axes:
        measure = measure.mean()

    def compute_slacks(context):
        results = []
        for stratum in context.list_group_keys(coerce_list(given or [])):
            inside = context.restrict_to_group(stratum)
            values = measure.by(by).evaluate_groups(inside)
            pairs = list(permutations(values, 2))
            if pairs and against == "overall":
                overall = measure.evaluate_at(inside, {})
                pairs = [pair for value in values for pair in permutations([value, overall])]
            results += [a - b + within if ratio is None else a - ratio * b for a, b in pairs]
        return results

    return Requirement(lambda context: _expand_one_vs_rest(context, compute_slacks, each))


def _create_definition(*measures):
    return lambda by, **options: combine_requirements(
        [parity(m, by, each=True, **options) for m in measures]
    )


demographic_parity = conditional_parity = _create_definition(selection_rate)
equal_opportunity, predictive_equality = (
    _create_definition(true_positive_rate),
    _create_definition(false_positive_rate),
)
equalized_odds = _create_definition(true_positive_rate, false_positive_rate)
accuracy_parity, mean_parity = _create_definition(accuracy), _create_definition(mean_output)
predictive_parity, treatment_equality = (
    _create_definition(precision),
    _create_definition(error_ratio),
)
conditional_use_accuracy_equality = _create_definition(precision, negative_predictive_value)
positive_class_balance = _create_definition(positive_class_score)
negative_class_balance = _create_definition(negative_class_score)


def threshold_parity(by, at, **options):
    return _create_definition(*map(rate_at_least, coerce_list(at)))(by, **options)


def bounded_group_loss(by, at_most, loss=None):
    loss = loss or Measure(lambda ctx, k: ctx.get_required("loss").evaluate_at(ctx, k))
    if isinstance(at_most, dict):
        return combine_requirements(
            [loss.where(**{by: group}) <= maximum for group, maximum in at_most.items()]
        )
    return loss.by(by) <= at_most


def calibration(by, within=0):
    def compute_slacks(context):
        errors = context.get_required("targets")[:, None] - context.get_required("outputs")
        return [
            slack
            for output in np.eye(len(context.actions))
            for sign in (1, -1)
            for slack in _create_statistic(lambda _, g=output * (within + sign * errors): g)
            .by(by)
            .evaluate_groups(context)
        ]

    return Requirement(compute_slacks)


def test_fairness(by, within=0):  # noqa: PT028
    return calibration(by, within / 2)


def subgroup_parity(measure, over, depth=2, within=0, min_size=30):
    def compute_slacks(context):
        overall = measure.evaluate_at(context, {})
        axes = [c for size in range(1, depth + 1) for c in combinations(over, size)]
        parts = [
            context.restrict_to_group(key)
            for columns in axes
            for key in context.list_group_keys(columns)
        ]
        large = [
            part
            for part in parts
            if context.attributes["people"] @ part.get_group_mask() >= min_size
        ]
        values = [value for part in large if (value := measure.evaluate_at(part, {})) is not None]
        return [within + sign * (value - overall) for value in values for sign in (1, -1)]

    return Requirement(lambda context: _expand_one_vs_rest(context, compute_slacks))


def individual_fairness(feature, scale=1, slack=0):
    def compute_slacks(context):
        first, second = np.triu_indices(len(context.weights), 1)
        distances = abs(context.probabilities[:, first] - context.probabilities[:, second])
        distances = (
            distances[..., :-1].max(axis=2)
            if "none" in context.actions
            else distances.sum(axis=2) / 2
        )
        positions = context.columns[feature]
        return list((scale * abs(positions[first] - positions[second]) + slack - distances).T)

    return Requirement(compute_slacks)


def _create_entity_measure(axis, formula):
    def evaluate_at(context, key):
        own = context.restrict_to_group({axis: key[axis]})
        rows = np.flatnonzero(own.get_filtered_weights())
        return formula(context, rows[0]) if len(rows) else None

    return Measure(evaluate_at, [axis])


def _compute_bundle_values(context, agent):
    """Return the agent's value of each bundle net of payments, indexed [rule, holder]."""
    return context.probabilities @ context.values[agent] - context.attributes["payments"]


def _compute_envies(context, agent):
    valuations, entitlements = _compute_bundle_values(context, agent), context.attributes["rights"]
    return valuations * entitlements[agent] / entitlements - valuations[:, [agent]]


chance = _create_entity_measure("person", lambda ctx, i: ctx.probabilities[:, i, 1])
utility = _create_entity_measure("agent", lambda ctx, i: _compute_bundle_values(ctx, i)[:, i])
weighted_utility = _create_entity_measure(
    "agent", lambda ctx, i: _compute_bundle_values(ctx, i)[:, i] / ctx.attributes["rights"][i]
)
payment = _create_entity_measure(
    "agent", lambda ctx, i: np.full(len(ctx.probabilities), ctx.attributes["payments"][i])
)
subsidy = -payment
envy = _create_entity_measure("agent", lambda ctx, i: _compute_envies(ctx, i).max(axis=1))


def _create_agent_requirement(compute_slacks, in_every_draw=False):
    return Requirement(
        lambda ctx: [
            s for i in range(len(ctx.get_required("rights"))) for s in compute_slacks(ctx, i)
        ],
        in_every_draw,
    )


def _compute_proportional_shares(context, agent):
    """Return each holder's proportional share, in the valuation of `agent`."""
    entitlements = context.attributes["rights"]
    return context.attributes["everything"][agent] * entitlements / entitlements.sum()


def _create_party_requirement(by, values, demand):
    totals = {party: total(column) for party, column in values.items()}
    return relax_to_expectation(
        combine_requirements([demand(t, t.where(**{by: party})) for party, t in totals.items()])
    )


def envy_free(up_to=None, within=0, by=None, values=None):
    if by:
        return _create_party_requirement(by, values, lambda all_, own: all_.by(by) - own <= within)

    def compute_slacks(context, agent):
        envies = _compute_envies(context, agent)
        if up_to is None:
            return list(within - envies.T)
        held, entitlements = (
            context.probabilities * context.values[agent] * context.attributes["whole"],
            context.attributes["rights"],
        )
        goods = held * (entitlements[agent] / entitlements)[:, None]
        relief = np.concatenate([goods, -held[:, [agent] * len(entitlements)]], axis=2)
        minimum = np.where(relief > 0, relief, np.inf).min(axis=2)
        dropped = relief.max(axis=2).clip(0) if up_to == "one" else np.nan_to_num(minimum, posinf=0)
        return list((within + dropped - envies).T)

    return _create_agent_requirement(compute_slacks, up_to is not None)


def proportional(by=None, values=None):
    if by:
        return _create_party_requirement(
            by, values, lambda all_, own: all_ * (1 / len(values)) - own <= 0
        )
    return _create_agent_requirement(
        lambda ctx, i: [
            _compute_bundle_values(ctx, i)[:, i] - _compute_proportional_shares(ctx, i)[i]
        ]
    )


def exact_division(by=None, values=None):
    if by:
        return _create_party_requirement(
            by, values, lambda all_, _: (all_.by(by) - all_ * (1 / len(values))).equals(0)
        )
    return _create_agent_requirement(
        lambda ctx, i: [
            s * d
            for d in (_compute_bundle_values(ctx, i) - _compute_proportional_shares(ctx, i)).T
            for s in (1, -1)
        ]
    )


def equitable():
    def compute_relative_utility(context, agent):
        fair_share = _compute_proportional_shares(context, agent)[agent]
        return _compute_bundle_values(context, agent)[:, agent] / fair_share if fair_share else None

    return _create_entity_measure("agent", compute_relative_utility).gap() <= 0


def maximin_share(fraction=1):
    def compute_slacks(context, agent):
        entitlements = context.attributes["rights"]
        splits = (
            context.get_required("splits")
            @ context.values[agent]
            * entitlements[agent]
            / entitlements
        )
        share = splits.min(axis=1).max()
        return [
            _compute_bundle_values(context, agent)[:, agent]
            - min(share * fraction, share / fraction)
        ]

    return _create_agent_requirement(compute_slacks, True)


def _get_entitlements(vector, context):
    """Return each term's weight: the entitlement for agents' utilities, and otherwise 1."""
    is_defined = [
        vector.evaluate_at(context, key) is not None for key in context.list_group_keys(vector.axes)
    ]
    return context.attributes.get("entitled", np.ones(len(is_defined)))[is_defined]


def leximin(vector):
    def compute_terms(context):
        return list(
            np.array(vector.evaluate_groups(context)) / _get_entitlements(vector, context)[:, None]
        )

    return Measure(lambda context, _: np.min(compute_terms(context), axis=0), (), compute_terms)


def nash(vector):
    """Return the weighted geometric mean, or NaN if any term is zero."""

    def evaluate_at(context, _):
        values = np.array(vector.evaluate_groups(context))
        logs = np.log(np.where(values > 1e-6, values, np.nan))
        return np.exp(np.average(logs, axis=0, weights=_get_entitlements(vector, context)))

    return Measure(evaluate_at)
