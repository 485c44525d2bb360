"""`audit`: measure the decisions, probabilities or scores of any system by group."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import pandas as pd

from fairopt._util.formatting import format_list, format_number, quote_value
from fairopt._util.messages import Note, Parameter
from fairopt._util.size_limits import MAX_AUDITED_CELLS, MAX_AUDITED_GROUPS
from fairopt.analysis.audit import notes as audit_notes
from fairopt.analysis.audit.accuracy_gain import (
    build_matching_requirements,
    compute_accuracy_gain,
)
from fairopt.analysis.audit.definitions import DefinitionSet, create_definition_error
from fairopt.analysis.audit.disparities import DisparityEstimator
from fairopt.analysis.audit.group_pairs import RATIO_COLUMNS, compute_four_fifths_ratios
from fairopt.analysis.audit.impact_outcomes import (
    Outcome,
    build_decision_outcomes,
    build_median_outcome,
    build_selection_outcome,
)
from fairopt.analysis.audit.impact_ratios import (
    ImpactEstimator,
    ReferenceGroup,
    resolve_reference_group,
)
from fairopt.analysis.audit.measure_compiler import (
    CompiledMeasure,
    MeasureCompiler,
    MissingInputError,
)
from fairopt.analysis.audit.result import Audit
from fairopt.analysis.audit.subgroups import (
    SUBGROUP_COLUMNS,
    WEIGHT_COLUMN,
    build_count_table,
    find_extreme_subgroups,
)
from fairopt.analysis.audit.sufficient_statistics import (
    ONE,
    LinearQuantity,
    Ratio,
    ScoreBins,
    SufficientStatistics,
    X,
    assign_score_bins,
)
from fairopt.analysis.audit.target_type import (
    Classes,
    TargetType,
    find_positive_decision,
    infer_target_type,
    validate_decision_values,
)
from fairopt.compiler.missing_values import (
    describe_missing_values,
    require_complete,
    validate_allow_missing,
)
from fairopt.data import column_validation
from fairopt.data.dataframe_adapters import COLLECT_HINT, Frame, coerce_to_pandas, is_lazy
from fairopt.data.dataset import BIN_HIGH, BIN_LOW, SAMPLE_COUNT, Dataset, Grouping
from fairopt.data.label_encoding import infer_binary_labels
from fairopt.data.precision import round_to_dtype
from fairopt.data.probability_validation import validate_probabilities
from fairopt.data.proxy_grouping import get_grouping
from fairopt.decisions.classification.decision import Classification
from fairopt.errors import DataError, SpecError
from fairopt.spec import standard_measures
from fairopt.spec.decision import BindOptions
from fairopt.spec.group_fairness import validate_groups_and_strata
from fairopt.spec.proxy_groups import GroupColumns, expand_proxy_axis, find_proxy_axis
from fairopt.spec.spec import Requirements
from fairopt.spec.validation import (
    Columns,
    require_confidence,
    validate_column_name,
    validate_column_names,
    validate_finite,
    validate_integer,
)
lazy from fairopt.analysis.audit.lazy_aggregation import aggregate_for_audit
lazy from fairopt.analysis.audit.proxy_audit import ProxyDisparities
lazy from fairopt.analysis.audit.proxy_estimates import ProxyEstimator
lazy from fairopt.analysis.audit.ranking_audit import audit_ranking
lazy from fairopt.decisions.ranking.decision import Ranking


def audit(
    data: Frame,
    decision: str,
    label: str | None = None,
    *,
    by: GroupColumns,
    kind: TargetType | None = None,
    threshold: float | None = None,
    positive: Hashable | None = None,
    selected: Hashable | None = None,
    favourable: Hashable | None = None,
    given: Columns | None = None,
    definitions: Requirements | None = None,
    over: Columns | None = None,
    score: str | None = None,
    uses: Columns = (),
    count: str | None = None,
    weight: str | None = None,
    confidence: float = 0.95,
    min_size: int = 30,
    min_share: float = 0.0,
    reference_group: ReferenceGroup | None = None,
    allow_missing: Columns = (),
    ranking: Ranking | None = None,
) -> Audit:
    """Measure a system's outputs under each fairness definition, with intervals and tests.

    A definition's gap is max m(a) - m(b) over the pairs of groups a, b in a stratum, and over the
    measures m that the definition compares.

    Parameters
    ----------
    data : DataFrame or lazy table
        The rows, with the columns named below.
    decision : str
        The audited column.
    label : str, optional
        The column of true binary outcomes. Error rates and the accuracy gain need it.
    by : str, ProxyGroups or list
        The group columns. Several columns mean their intersections. With `ProxyGroups`, the result
        has both estimators and the bounds that need neither, but no subgroups and no gain.
    kind : {"decisions", "probabilities", "scores"}, optional
        What `decision` holds: decisions, probabilities of selection, or scores. The default is
        "scores" if `threshold` is given, and otherwise "decisions".
    threshold : float, optional
        The lowest score that is selected.
    positive : hashable, optional
        The label that selection predicts, if it cannot be inferred.
    selected : hashable, optional
        The decision that predicts the positive label, if it cannot be inferred. With more than two
        decisions, it is compared with all the others.
    favourable : hashable, optional
        The decision or label for the four-fifths ratio. By default, both are reported.
    given : str or list of str, optional
        Stratum columns, which add conditional parity.
    definitions : dict of str to Requirement, optional
        Further definitions to report. Each is a parity, by the columns `by`, of a rate, a ratio,
        a weighted sum of rates or a mean score. A list is named by its requirements' descriptions.
    over : str or list of str, optional
        Columns that form subgroups, in addition to `by` and `given`.
    score : str, optional
        The column that the best rule thresholds, for the accuracy gain. The default is `decision`.
    uses : str or list of str, optional
        The columns by whose values the best rule may set separate thresholds.
    count, weight : str, optional
        The columns of frequency counts and of sampling weights.
    confidence : float, default 0.95
        The level of the intervals.
    min_size : int, default 30
        The minimum sample count of a compared group, a rate's denominator, a subgroup, or a
        group's score bin.
    min_share : float, default 0
        The minimum fraction of the people in a compared group, such as 0.02. The other groups are
        listed with their rates, and have no impact ratio.
    reference_group : hashable, tuple or dict, optional
        The denominator of the impact ratios: a value of one or more of the columns `by`. The
        default is the compared group with the highest rate.
    allow_missing : str or list of str, optional
        Columns that may have missing values. A row that lacks one is left out of just the
        measures that read it. `Audit.missing_counts` has their number per column.
    ranking : Ranking, optional
        Audit exposure: `decision` then holds each row's position in its query, from 1, or is
        missing for a hidden item. The intervals and tests take the queries as the samples.

    Returns
    -------
    Audit
        The rates, gaps, four-fifths and impact ratios, extreme subgroups and accuracy gain.

    Raises
    ------
    SpecError
        If the arguments are invalid or inconsistent, or one of `definitions` cannot be audited.
    DataError
        If a column is absent or invalid, the positive decision is ambiguous, or the number of
        groups is out of range.

    Examples
    --------
    >>> data = pd.DataFrame(
    ...     {"group": list("aaaabbbb"), "hired": [1, 1, 1, 0, 1, 0, 0, 0], "good": [1, 1, 0, 0] * 2}
    ... )
    >>> specificity = fo.parity(fo.true_negative_rate, "group")
    >>> result = fo.audit(data, "hired", "good", by="group", definitions={"mine": specificity})
    >>> result.gaps.loc[["demographic parity", "mine"], "gap"].tolist()
    [0.5, 0.5]
    """
    by, given = validate_groups_and_strata(by, given)
    if (axis := find_proxy_axis(by)) and (over or score or uses):
        raise SpecError(
            t"an audit by ProxyGroups has no subgroups and no gain. Omit {Parameter('over')}, "
            t"{Parameter('score')} and {Parameter('uses')}."
        )
    if axis and (min_share or reference_group not in (None, ())):
        raise SpecError(
            t"an audit by ProxyGroups has no table of impact ratios. Omit "
            t"{Parameter('reference_group')} and {Parameter('min_share')}."
        )
    if axis and is_lazy(data):
        raise DataError(f"ProxyGroups needs each row, not a lazy table. {COLLECT_HINT}")
    over = tuple(dict.fromkeys((*by, *given, *validate_column_names(over, "over="))))
    uses = validate_column_names(uses, "uses=")
    min_size = validate_integer(min_size, "min_size=", low=1)
    min_share = validate_finite(min_share, t"{Parameter('min_share')}", low=0)
    require_confidence(confidence)
    is_declared = kind is not None or selected is not None
    allow_missing = validate_allow_missing(allow_missing, data)
    _validate_columns(decision, label, (*over, *uses), score is not None or bool(uses))
    if ranking is not None:
        values = [label, kind, threshold, positive, selected, favourable, definitions, score]
        is_set = any(value is not None for value in values) or reference_group not in (None, ())
        if is_set or over != by or uses or min_share or axis:
            raise SpecError(
                t"the audit of a ranking takes only group columns in {Parameter('by')}, counts, "
                t"weights, {Parameter('confidence')}, {Parameter('min_size')} and "
                t"{Parameter('allow_missing')}. For other definitions, use fo.check."
            )
        options = BindOptions(count=count, weight=weight, allow_missing=allow_missing)
        return audit_ranking(data, decision, ranking, by, options, confidence, min_size)
    threshold = None if threshold is None else validate_finite(threshold, "threshold=")
    definition_set = DefinitionSet(by, given, definitions)
    if decision in definition_set.get_required_columns():
        raise SpecError(
            t"{Parameter('definitions')} filters or stratifies by the audited column "
            t"{decision!r}. To condition on the decision, compare a ratio such as fo.precision."
        )
    columns = (*over, *uses, *definition_set.get_required_columns(), label)
    categories = tuple(
        dict.fromkeys(column for column in columns if column is not None and column != axis)
    )
    nullable = (*categories, decision, *expand_proxy_axis(by))

    source: tuple[object, str | None, str | None]
    if is_lazy(data):
        source, count = (data, count, weight), SAMPLE_COUNT
        frame, cutoff = aggregate_for_audit(source, categories, decision, kind, threshold)
    else:
        frame = column_validation.coerce_frame(
            coerce_to_pandas(data, only=(*nullable, score, count, weight))
        )
        source, dtype = (frame, count, weight), column_validation.get_column(frame, decision).dtype
        cutoff = None if threshold is None else round_to_dtype(threshold, dtype)
    if not len(frame):
        raise column_validation.create_no_rows_error()
    kind = infer_target_type(column_validation.get_column(frame, decision), kind, threshold)
    if kind != "decisions" and (selected is not None or (label is None and positive is not None)):
        unused = Parameter("selected" if selected is not None else "positive")
        raise SpecError(t"higher {kind} always mean more selection, so omit {unused}.")
    group_columns = (*categories, decision) if kind == "decisions" else categories
    all_rows = Dataset(frame, group_columns, count, weight, nullable=nullable)
    all_rows.allow_missing = allow_missing
    require_complete(all_rows, all_rows.nullable)
    if decision in all_rows.missing and is_lazy(data):
        raise DataError(f"column {decision!r} has missing values. Filter the lazy table on it.")
    decided = all_rows.drop_incomplete_rows([decision])
    dataset = decided.drop_incomplete_rows(
        expand_proxy_axis(by)
    )  # only accuracy and its gain read no group
    groups = get_grouping(dataset, by, estimator_count=1)
    for each in definition_set.measures.values():
        _validate_group_count(groups, dataset.get_grouping(each.given))
    labels = () if label is None else infer_binary_labels(label, decided.values[label], positive)
    choice = positive if selected is None and label is None else selected
    has_many_decisions = kind == "decisions" and len(decided.values[decision]) > 2
    if has_many_decisions:
        validate_decision_values(decision, decided.values[decision], is_declared)
        choice = favourable if choice is None and label is None else choice

    def summarize_target(rows: Dataset) -> _Target:
        if has_many_decisions and choice is None and label is None and not axis:
            return _Target(SufficientStatistics.from_dataset(rows), Classes(), None, "")
        if kind == "decisions":
            return _summarize_decisions(rows, decision, labels, choice)
        if kind == "probabilities":
            return _summarize_probabilities(rows, decision, labels)
        return _summarize_scores(rows, decision, labels, threshold, cutoff)

    target = summarize_target(dataset)
    statistics, selection = target.statistics, target.selection
    selection_is_favourable = (
        None
        if favourable is None
        else bool(target.classes.get_action_index(favourable, "favourable"))
    )
    if selection is None and has_many_decisions and definitions:
        raise SpecError(
            t"{Parameter('definitions')} needs {Parameter('selected')} for these decisions."
        )
    if selection is None and (given or score or uses or favourable is not None or over != by):
        required = Parameter("selected" if has_many_decisions else "threshold")
        raise SpecError(
            t"{Parameter('given')}, {Parameter('over')}, {Parameter('score')}, {Parameter('uses')} "
            t"and {Parameter('favourable')} need {required} for these {kind}."
        )

    compiler = target.create_compiler(dataset, label)
    fields: dict[str, Any] = {
        "decision": decision,
        "label": label,
        "by": by,
        "kind": kind,
        "selection": target.description,
        "positive": labels[1] if labels else None,
        "selection_is_favourable": selection_is_favourable,
        "confidence": confidence,
        "missing_counts": all_rows.count_missing(),
        "accuracy": None,
    }
    overall = target if dataset is decided else summarize_target(decided)
    if label is not None and selection is not None:
        fields["accuracy"] = overall.compute_accuracy(decided, label)
    notes: list[str] = [*describe_missing_values(all_rows)]
    if axis:
        proxy_estimator = ProxyEstimator(dataset, statistics, axis)
        disparities = ProxyDisparities(dataset, proxy_estimator, by, 1 - confidence, min_size)
        for name, compiled in _compile_measures(compiler, definition_set):
            disparities.add_measure(name, definition_set.measures[name], compiled, label)
        return disparities.build_audit(definition_set, fields, notes)
    estimator = DisparityEstimator(statistics, groups, 1 - confidence, min_size, min_share)
    for name, compiled in _compile_measures(compiler, definition_set):
        estimator.add_measure(
            name, compiled, dataset.get_grouping(definition_set.measures[name].given)
        )
    notes += _add_score_bins(estimator, compiler, decision, target.bins)
    if selection is not None:
        estimator.add_mutual_information(selection)
    compared_measures = definition_set.select_definitions(estimator.has_measure)
    if has_many_decisions:
        name = "demographic parity" if selection is None else "parity of all decisions"
        compared_measures[name] = _add_decision_rates(estimator, decision)
    outcomes = overall.list_outcomes(decided, decision, selection_is_favourable)
    reference = resolve_reference_group(reference_group, {n: dataset.values[n] for n in by})
    impact = ImpactEstimator(decided, reference, estimator.alpha, min_size, min_share)
    rates, low, high = estimator.build_rate_tables()
    gaps = estimator.build_gap_table(compared_measures)
    notes += audit_notes.describe_omnibus_rejections(gaps, estimator.alpha)
    notes += audit_notes.describe_tolerances(estimator, definition_set.tolerances)

    ratios, subgroups = pd.DataFrame(columns=RATIO_COLUMNS), pd.DataFrame(columns=SUBGROUP_COLUMNS)
    gain = None
    if selection is None and kind == "scores":
        text = "Without a threshold nobody is selected, so only the scores are audited."
        notes.append(Note("scores_only", text))
    elif selection is not None:
        selection_rates = estimator.get_estimates("selection_rate")
        ratios = compute_four_fifths_ratios(
            selection_rates.select_entries(estimator.is_compared),
            groups,
            selection_is_favourable,
            estimator.alpha,
        )
        cells = build_count_table(dataset, statistics, decision, selection)
        classification = Classification(
            score or decision, label, uses, labels[1] if labels else None
        )
        subgroups = find_extreme_subgroups(
            cells, decision, classification, over, min_size, allow_missing
        )
        if label is not None:
            requirements, excluded_keys = build_matching_requirements(
                estimator, definition_set, ratios["ratio"]
            )
            if kind == "decisions" and score in (None, decision):
                assert overall.selection is not None
                counts = build_count_table(decided, overall.statistics, decision, overall.selection)
                source = (counts, SAMPLE_COUNT, WEIGHT_COLUMN)  # sufficient for these rules
            elif decided is not all_rows:
                source = (decided.frame, count, weight)
            gain, gain_notes = compute_accuracy_gain(
                fields["accuracy"],
                classification,
                requirements,
                by,
                excluded_keys,
                source,
                allow_missing,
            )
            notes += gain_notes
    notes += audit_notes.describe_small_groups(estimator)
    notes += audit_notes.describe_undefined_rates(estimator, rates)
    if weight is not None:
        notes.append(audit_notes.describe_weights(statistics))
    notes += audit_notes.describe_small_denominators(estimator, chain(*compared_measures.values()))
    return Audit(
        **fields,
        rates=rates,
        low=low,
        high=high,
        gaps=gaps,
        compared_measures=compared_measures,
        small_groups=rates.index[~estimator.is_compared],
        four_fifths_ratios=ratios,
        impact_tables=impact.build_tables(outcomes, by),
        subgroups=subgroups,
        gain=gain,
        notes=notes,
    )


def _validate_columns(
    decision: str, label: str | None, group_columns: Collection[str], needs_label: bool
) -> None:
    if label is None and needs_label:
        raise SpecError(
            t"{Parameter('score')} and {Parameter('uses')} are for the gain in accuracy, which "
            t"needs {Parameter('label')}."
        )
    if validate_column_name(decision, "decision=") == label:
        raise SpecError(
            t"{Parameter('decision')} and {Parameter('label')} both name {label!r}. Give two "
            t"columns."
        )
    for parameter, column in (("decision", decision), ("label", label)):
        if column is not None and validate_column_name(column, f"{parameter}=") in group_columns:
            raise SpecError(
                t"{Parameter(parameter)} names {column!r}, so it cannot also form groups or strata."
            )


def _validate_group_count(groups: Grouping, strata: Grouping) -> None:
    if groups.size == 1:
        raise DataError(
            t"every row has the same {format_list(groups.columns)}, so there are no groups to "
            t"compare. Check {Parameter('by')}, and any filter applied to the data."
        )
    if groups.size > MAX_AUDITED_GROUPS or groups.size * strata.size > MAX_AUDITED_CELLS:
        context = f" in {strata.size:,} strata" if strata.columns else ""
        raise DataError(
            f"{groups.size:,} groups{context} are too many to compare in pairs. Use fewer or "
            f"coarser columns than {format_list((*groups.columns, *strata.columns))}."
        )


@dataclass(frozen=True, eq=False)
class _Target:
    """A summary of the audited column.

    `selection` is the probability of selection, which `description` states in words. For scores,
    `statistics` holds score - `origin`, which avoids cancellation in the variances.
    """

    statistics: SufficientStatistics
    classes: Classes
    selection: LinearQuantity | None
    description: str
    origin: float | None = None
    bins: ScoreBins | None = None

    def create_compiler(self, dataset: Dataset, label: str | None) -> MeasureCompiler:
        patterns, is_positive = self.statistics.patterns, None
        if label is not None:
            conditions = ((label, tuple(self.classes.labels[1:])),)
            is_positive = dataset.match_conditions(conditions)[patterns]
        return MeasureCompiler(
            dataset, patterns, self.classes, is_positive, self.selection, self.origin, label
        )

    def list_outcomes(
        self, dataset: Dataset, column: str, is_favourable: bool | None
    ) -> list[Outcome]:
        """Return the outcomes that get impact ratios, with the favourable one first."""
        outcomes = []
        if self.selection is not None:
            outcomes.append(build_selection_outcome(self.statistics, self.selection, is_favourable))
        if len(dataset.values.get(column, ())) > 2:
            outcomes += build_decision_outcomes(dataset, self.statistics, column)
        if self.origin is not None:
            outcomes.append(build_median_outcome(dataset, column, self.statistics, self.origin))
        return outcomes

    def compute_accuracy(self, dataset: Dataset, label: str) -> float:
        compiler = self.create_compiler(dataset, label)
        [ratio] = compiler.compile_measure(standard_measures.accuracy).ratios
        correct, total = (self.statistics.sum_quantity(part).sum() for part in ratio)
        return float(correct / total)


def _summarize_decisions(
    dataset: Dataset, column: str, labels: Sequence[Any], selected: Hashable | None
) -> _Target:
    selected = find_positive_decision(column, dataset.values[column], selected, labels)
    return _Target(
        SufficientStatistics.from_dataset(dataset),
        Classes(labels, dataset.values[column], selected),
        LinearQuantity(1.0 * dataset.match_conditions(((column, (selected,)),))),
        f"{column!r} is {quote_value(selected)}",
    )


def _summarize_probabilities(dataset: Dataset, column: str, labels: Sequence[Any]) -> _Target:
    values = column_validation.parse_numeric_column(validate_probabilities(dataset.frame[column]))
    statistics = SufficientStatistics.from_dataset(dataset, values)
    return _Target(statistics, Classes(labels), X, f"a draw with the probability in {column!r}")


def _summarize_scores(
    dataset: Dataset,
    column: str,
    labels: Sequence[Any],
    threshold: float | None,
    cutoff: float | None,
) -> _Target:
    """Bin the scores. `cutoff` is `threshold` in the precision of the column."""
    scores = dataset.get_numeric_column(column)
    lowest, highest = (
        dataset.get_numeric_column(edge) if edge in dataset.frame.columns else scores
        for edge in (BIN_LOW, BIN_HIGH)
    )
    bins, origin = assign_score_bins(highest, dataset.get_weighted_values()), float(lowest.min())
    statistics = SufficientStatistics.from_dataset(
        dataset, scores - origin, bins.row_bins, None if cutoff is None else scores >= cutoff
    )
    if threshold is None:
        return _Target(statistics, Classes(labels), None, "", origin, bins)
    selection = LinearQuantity(1.0 * statistics.is_above_threshold)
    description = f"{column!r} is {format_number(threshold)} or more"
    return _Target(statistics, Classes(labels), selection, description, origin, bins)


def _compile_measures(
    compiler: MeasureCompiler, definitions: DefinitionSet
) -> Iterator[tuple[str, CompiledMeasure]]:
    """Compile every measure. One whose inputs are absent is skipped, unless the user named it."""
    requested_by = {
        name: definition for definition, names in definitions.custom.items() for name in names
    }
    for name, each in definitions.measures.items():
        try:
            compiled = compiler.compile_measure(each.measure)
        except SpecError as error:
            if name in requested_by:
                raise create_definition_error(requested_by[name], error) from None
            if not isinstance(error, MissingInputError):
                raise
        else:
            yield name, compiled


def _add_decision_rates(estimator: DisparityEstimator, column: str) -> list[str]:
    """Estimate the rate of each decision in `column`, and return the names of these measures."""
    dataset = estimator.groups.dataset
    outcomes = build_decision_outcomes(dataset, estimator.statistics, column)
    for outcome in outcomes:
        measure = CompiledMeasure([Ratio(outcome.probability, ONE)], is_proportion=True)
        estimator.add_measure(outcome.name, measure, dataset.get_grouping(()))
    return [outcome.name for outcome in outcomes]


def _add_score_bins(
    estimator: DisparityEstimator, compiler: MeasureCompiler, column: str, bins: ScoreBins | None
) -> list[Note]:
    """Estimate test fairness and calibration, if there are scores and labels; return the notes."""
    origin = compiler.score_origin
    if bins is None or origin is None or compiler.has_positive_label is None:
        return []
    edges = [format_number(edge, 6 if bins.is_exact else 3) for edge in (origin, *bins.upper_edges)]
    names = [
        f"score {high}" if bins.is_exact else f"score {low} to {high}"
        for low, high in pairwise(edges)
    ]
    is_probability = origin >= 0 and bins.upper_edges[-1] <= 1
    excluded_count = estimator.add_score_bins(
        names,
        compiler.match_labelled_cells(),
        compiler.has_positive_label,
        origin if is_probability else None,
    )
    return list(
        audit_notes.describe_score_bins(
            column, bins, is_probability, excluded_count, estimator.min_size
        )
    )
