"""The result of `solve`: a policy, its verified objective and bound, and its reports."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes

from fairopt._util.arrays import FloatSeries
from fairopt.api.evaluation import (
    build_requirements_table,
    evaluate_leniently,
    evaluate_measure,
    list_expectation_requirements,
    require_measure,
)
from fairopt.api.monitoring import RuleMonitor
from fairopt.api.new_rows import bind_new_rows
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.family import TieReporting
from fairopt.data.column_validation import Data, create_flat_index
from fairopt.data.dataset import Dataset
from fairopt.engine.adaptive_binning import describe_binning
from fairopt.engine.generalization.sampling_error import (
    describe_small_groups,
    estimate_sampling_margin,
)
from fairopt.engine.rounding import apply_tolerances, round_payments
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import DataError, SpecError
from fairopt.reporting import solution_summary
from fairopt.reporting.explanation import AllocationExplanation, Explainer, ExplainerFactory
from fairopt.reporting.group_summary import GroupSummary, list_groupings
from fairopt.reporting.html import HtmlReport
from fairopt.reporting.metadata import build_metadata
from fairopt.reporting.notes import (
    describe_constant_rule,
    describe_coverage,
    describe_leximin_levels,
    describe_stop,
    describe_unlabelled_actions,
    describe_zero_utilities,
)
from fairopt.reporting.outcomes import tabulate_shares
from fairopt.reporting.presenter import create_presenter
from fairopt.reporting.solution_report import build_solution_report
from fairopt.rules.lottery import Lottery
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.sampling import resolve_seed
from fairopt.spec.decision import BindOptions
from fairopt.spec.measures import Measure
from fairopt.spec.required_columns import collect_required_columns
from fairopt.spec.spec import Spec
from fairopt.spec.validation import Columns, validate_column_names


class Solution:
    """A rule or lottery that meets a spec, as returned by `solve`.

    Every value is evaluated from the returned policy on the input rows, not taken from the solver.

    Attributes
    ----------
    spec : Spec
        The spec that was solved.
    status : {"optimal", "feasible"}
        "optimal" if `objective` equals `bound` within the tolerance, and every later objective
        is proved optimal too.
    objective : float
        The value of the policy in the first objective.
    objectives : list of float
        Its value in each of the spec's objectives.
    bound : float or None
        The proven bound on the objective of any feasible policy.
    assured_objective : float or None
        With `confidence=`, a confidence bound on the objective in the population.
    coin_share : float
        The fraction of people whose decision is randomized.
    depends_on : list of str
        The columns whose values can change a row's outcome.
    not_covered : dict
        For each requirement, the groups in which its measure is undefined.
    missing_counts : dict
        For each column that is read and has missing values, the number of people who lack it.
    holdout : Series or None
        With a learner, a mask of the rows on which the values are evaluated.
    notes : list of str
        Warnings and remarks. Each has a stable `code` attribute.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 1, 1, 1]})
    >>> decision = fo.Classification("score", "label")
    >>> spec = fo.Spec(decision, maximize=fo.accuracy, require=[fo.selection_rate <= 0.5])
    >>> solution = fo.solve(spec, data)
    >>> solution.status, solution.objective
    ('optimal', 0.75)
    >>> solution.probabilities[1].tolist()
    [0.0, 0.0, 1.0, 1.0]
    >>> solution.measure(fo.selection_rate, data.tail(1))
    1.0
    >>> solution.check(data.tail(1))["holds"].tolist()
    [False]
    """

    missing_counts: Mapping[str, float] = frozendict()
    _later_objectives: Sequence[float] = ()
    _allow_missing: tuple[str, ...] = ()

    def __init__(
        self, spec: Spec, verified: VerifiedResult, assured_objective: float | None = None
    ) -> None:
        termination_notes = _describe_termination(spec, verified)
        self._later_objectives = [
            float(verified.evaluator.visit_defined(objective)[0].value.constant[0])
            for objective in spec.objectives[1:]
        ]
        rounding = round_payments(spec, verified)
        verified, self._tolerances = rounding.verified, rounding.tolerances
        policy, evaluator = verified.policy, verified.evaluator
        dataset = verified.split.dataset if verified.split else evaluator.dataset

        self.spec, self.policy, self.status = spec, policy, verified.status
        self.objective, self.bound = verified.objective, verified.bound
        self.assured_objective = assured_objective
        self.not_covered = verified.list_uncovered_groups(spec)
        self.missing_counts, self._allow_missing = dataset.count_missing(), dataset.allow_missing
        self.holdout = verified.split.get_holdout_mask() if verified.split else None
        self.notes = [*termination_notes, *_collect_notes(spec, verified, rounding.notes)]

        self._evaluator, self._evaluations = evaluator, verified.evaluations
        self._shadow_prices = verified.prices
        self._expectation_requirements = list_expectation_requirements(evaluator, spec.require)
        self._row_index, self._has_rows = dataset.source.index, True
        self._count_column, self._weight_column = dataset.count, dataset.weight
        self._probabilities = evaluator.probabilities
        self._explainers: dict[int | None, Explainer | None] = {}
        self._sampling_errors: dict[str, float] = {}
        if isinstance(policy, Lottery):
            self.coin_share = policy.coin_share
        else:
            shares = evaluator.compute_distribution_shares()
            self.coin_share = float(shares[self._probabilities.is_randomized].sum())
            for name, requirement in spec.require.items():
                margin = estimate_sampling_margin(requirement, evaluator)
                self._sampling_errors[name] = margin + verified.selection_bias.get(name, 0.0)
            if verified.split:
                self._probabilities = policy.compute_probabilities(dataset)
            self._probabilities = _add_zero_weight_rows(policy, dataset, self._probabilities)
            policy.set_monitor(RuleMonitor.from_solve(spec, verified))
        self.depends_on = self._list_dependencies()
        policy.set_metadata(
            build_metadata(self, verified, self._sampling_errors, self._expectation_requirements)
        )

    @property
    def objectives(self) -> list[float]:
        """The value of each objective, in the spec's order."""
        return [self.objective, *self._later_objectives]

    @property
    def rule(self) -> Any:
        """The `Rule` for new rows, or None for a division or a selection."""
        return self.policy if isinstance(self.policy, Rule) else None

    @property
    def lottery(self) -> list[tuple[float, pd.DataFrame]]:
        """Each (probability, outcome) pair, up to a permutation of interchangeable members."""
        return self._get_lottery(AttributeError).lottery

    @property
    def payments(self) -> FloatSeries | None:
        """Each agent's payment (negative for a subsidy), rounded to cents, or None if none pays."""
        return self.policy.payments if isinstance(self.policy, Lottery) else None

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """The probability of each action (column) for each input row."""
        if not self._has_rows:
            raise DataError(
                "the rows of a lazy table stay in its engine. Decide them there with "
                "solution.rule.to_sql, or collect some for solution.rule.probabilities."
            )
        if self.rule is None:
            return self._get_lottery().to_frame()
        return self._probabilities.to_frame(self._row_index, create_flat_index(self.policy.actions))

    @cached_property
    def requirements(self) -> pd.DataFrame:
        """A row per requirement. `price` is the objective's gain per unit of relaxation."""
        return build_requirements_table(
            self._evaluations,
            self._expectation_requirements,
            self._shadow_prices,
            self._sampling_errors,
        )

    @cached_property
    def group_summaries(self) -> list[GroupSummary]:
        """The rule's results per group, for each grouping in the spec or else for its own cells."""
        if self.rule is None:
            return []
        presenter = create_presenter(self.spec.decision)
        groupings = list_groupings(self.spec) or [self.rule.uses]
        return [presenter.summarize_groups(self.policy, self._evaluator, by) for by in groupings]

    @cached_property
    def valuations(self) -> pd.DataFrame:
        """In a division, each agent's value of each item. Otherwise an empty DataFrame."""
        return create_presenter(self.spec.decision).extract_valuations(self._evaluator.problem)

    def draw(self, seed: int) -> pd.DataFrame:
        """Draw one outcome of a division or a selection.

        Parameters
        ----------
        seed : int
            Determines the outcome, which is the same on every machine.

        Returns
        -------
        DataFrame
            The outcome, with the index and columns of `probabilities`.

        Raises
        ------
        SpecError
            If the solution has a row-wise rule, or `seed` is not a non-negative integer.
        """
        return self._get_lottery().draw(seed)

    def get_assignments(self, seed: int | None = None) -> pd.DataFrame:
        """Return one outcome of an allocation as a table.

        Parameters
        ----------
        seed : int, optional
            Selects the same outcome as in `draw`. If there are several outcomes and no seed, one
            is generated. The table's `attrs["seed"]` has the seed that was used.

        Returns
        -------
        DataFrame
            For a selection or an assignment, the chosen input rows, with their index and all their
            columns. For a division, the columns `agent`, `item` and `share`, and `payment` if
            there are payments. An agent's payment is in its first row.

        Raises
        ------
        SpecError
            If the solution has a row-wise rule, or `seed` is not a non-negative integer.
        DataError
            If the solution was unpickled and the table needs the input rows.

        Examples
        --------
        >>> pool = pd.DataFrame({"name": ["Ada", "Ben", "Cy"], "merit": [1, 3, 2]})
        >>> spec = fo.Spec(fo.Selection(size=2), maximize=fo.total("merit"))
        >>> fo.solve(spec, pool).get_assignments()["name"].tolist()
        ['Ben', 'Cy']
        """
        lottery = self._get_lottery()
        seed = resolve_seed(seed) if len(lottery.weights) > 1 else seed
        outcome = lottery.sample_outcome(0 if seed is None else seed)
        if lottery.is_selection:
            presenter, problem = create_presenter(self.spec.decision), self._get_evaluator().problem
            table = presenter.extract_input_rows(problem)[outcome.shares[:, 1] > 0]
        else:
            table = tabulate_shares(outcome)
        table.attrs["seed"] = seed
        return table

    def explain_allocation(self, agent: Any, seed: int | None = None) -> AllocationExplanation:
        """Show one person what they get, and how fair it is by their own values.

        Parameters
        ----------
        agent : hashable
            The agent's name or, in a selection, the row's index label.
        seed : int, optional
            Explain the outcome that this seed draws. By default, the whole lottery is explained.

        Returns
        -------
        AllocationExplanation
            It prints as text. `chances` has the agent's share or probability of each item,
            `bundle_values` their value of each agent's bundle, `fair_share` their proportional
            share, and `notions` whether each notion holds for them. `reasons` has the obstacle to
            each better choice in an assignment, and `quotas` those that count them in a selection.

        Raises
        ------
        SpecError
            If the solution has a row-wise rule.
        DataError
            If `agent` is unknown, or the solution was unpickled and the input rows are needed.

        Examples
        --------
        >>> values = pd.DataFrame({"car": [8, 5], "piano": [2, 5]}, index=["Ada", "Ben"])
        >>> spec = fo.Spec(fo.Division(), maximize=fo.nash(fo.utility), randomize=False)
        >>> print(fo.solve(spec, values).explain_allocation("Ada"))
        Ada gets car.
        That is worth 8 to them. Their fair (proportional) share is 5.
        The other bundles are worth to them:
          Ben: 2
        Holds for them: proportional, envy-free, EF1, EFX and maximin share.
        """
        self._get_lottery()
        if (explainer := self._get_explainer(seed)) is None:
            self._get_evaluator()
            raise SpecError(f"a {type(self.spec.decision).__name__} has no explanation per agent.")
        return explainer.explain_agent(agent)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the rule or the lottery as a JSON file that `load` opens.

        Parameters
        ----------
        path : str or path-like
            The output file. An existing file is replaced atomically.

        Raises
        ------
        SpecError
            If the policy cannot be serialized, as in `Rule.save`.
        """
        self.policy.save(path)

    def check(
        self,
        data: Data,
        *,
        count: str | None = None,
        weight: str | None = None,
        allow_missing: Columns = (),
    ) -> pd.DataFrame:
        """Evaluate each requirement under this policy on other rows.

        Parameters
        ----------
        data : DataFrame or lazy table
            The rows, with the columns that the policy and the requirements read.
        count, weight : str, optional
            Columns of row counts or sample weights. They default to those of the solve, if `data`
            has them.
        allow_missing : str or list of str, optional
            Columns that may have missing values, in addition to those of the solve.

        Returns
        -------
        DataFrame
            A row per requirement, as in `requirements` but without `price` and `drift`. A
            requirement that is undefined on `data` has the value NaN and does not hold.

        Raises
        ------
        DataError
            If `data` lacks a column, or has a group that the rule was not solved for.
        """
        require = self.spec.require
        measures = [measure for requirement in require.values() for measure in requirement.measures]
        evaluator = self._create_evaluator(
            data, measures, count, weight, allow_missing, strict=False
        )
        evaluations = {name: evaluate_leniently(evaluator, r) for name, r in require.items()}
        return build_requirements_table(
            apply_tolerances(evaluations, self._tolerances),
            list_expectation_requirements(evaluator, require),
        )

    def measure(
        self,
        measure: Measure,
        data: Data,
        *,
        count: str | None = None,
        weight: str | None = None,
        allow_missing: Columns = (),
    ) -> float | FloatSeries:
        """Evaluate any measure under this policy.

        Parameters
        ----------
        measure : Measure
            The measure, which need not occur in the spec.
        data : DataFrame or lazy table
            The rows.
        count, weight, allow_missing : optional
            As in `check`.

        Returns
        -------
        float or Series
            The value, or one value per group if `measure` is grouped. Undefined values are NaN.

        Raises
        ------
        SpecError
            If `measure` is not a measure that applies to this decision.
        DataError
            If `data` lacks a column, or has a group that the rule was not solved for.
        """
        require_measure(measure)
        evaluator = self._create_evaluator(
            data, [measure], count, weight, allow_missing, strict=True
        )
        return evaluate_measure(evaluator, measure)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the result for each group, agent or candidate.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure is created.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        SpecError
            If matplotlib is not installed.
        """
        return create_presenter(self.spec.decision).draw_solution(self, ax)

    def build_report(self, source: str | None = None, seed: int | None = None) -> HtmlReport:
        """Return the page that `write_report` writes."""
        explainers = {"Each person's result": self._get_explainer(None)}
        if seed is not None and self.coin_share > 0:
            explainers[f"Each person's result with seed {seed}"] = self._get_explainer(seed)
        available = {heading: each for heading, each in explainers.items() if each}
        return build_solution_report(self, source, seed, available)

    def describe_scope(self) -> list[str]:
        """Return sentences on what the outcome depends on, and what holds only in expectation."""
        return [
            solution_summary.describe_dependencies(
                self.depends_on, self.spec.decision.is_joint_draw
            ),
            *solution_summary.describe_expectation_requirements(self._expectation_requirements),
        ]

    def mark_lazy_source(self, count: str | None) -> Self:
        """Record that the input was an aggregate of a lazy table with the count column `count`."""
        self._has_rows, self._count_column = False, count
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the summaries that plots and reports need, instead of the input rows."""
        summaries = {"group_summaries": self.group_summaries, "valuations": self.valuations}
        return {**vars(self), **summaries, "_evaluator": None, "_explainers": {}}

    def __repr__(self) -> str:
        return self._build_summary().to_text()

    def _repr_html_(self) -> str:
        return self._build_summary().to_html()

    def _build_summary(self) -> solution_summary.SolutionSummary:
        decision, notes = self.spec.decision, list[str]()
        if self.rule:
            notes = [solution_summary.describe_randomization(self.coin_share, decision.row_noun)]
        return solution_summary.SolutionSummary(
            solution_summary.format_headline(self.spec, self.status, self.objectives, self.bound),
            self.requirements,
            create_presenter(decision).describe_policy(self),
            [*notes, *self.describe_scope(), *self.notes],
            decision.sample_noun,
        )

    def _get_lottery(self, error_type: type[Exception] = SpecError) -> Lottery:
        if self.spec.decision.ranks_lists:
            raise error_type(
                "this rule draws an order for each query, so it has no lottery. Use "
                "solution.rule.rank_items instead."
            )
        if not isinstance(self.policy, Lottery):
            raise error_type(
                "this rule decides each row independently, so it has no lottery. Use "
                "solution.rule.decide instead."
            )
        return self.policy

    def _get_explainer(self, seed: int | None) -> Explainer | None:
        """Return the explainer of `seed`. The last one is cached, for a loop over the agents."""
        presenter = create_presenter(self.spec.decision)
        if not isinstance(presenter, ExplainerFactory):
            return None
        if seed not in (explainers := self._explainers):
            lottery = self._get_lottery()
            outcome = lottery if seed is None else lottery.sample_outcome(seed)
            problem = None if self._evaluator is None else self._evaluator.problem
            explainers = self._explainers = {
                seed: presenter.create_explainer(self, problem, outcome)
            }
        return explainers[seed]

    def _get_evaluator(self) -> RuleEvaluator:
        if self._evaluator is None:
            raise DataError(
                "a pickled solution omits its input rows. Call this method before pickling, or "
                "select the rows yourself with data[solution.draw(seed)[True] == 1]."
            )
        return self._evaluator

    def _list_dependencies(self) -> list[str]:
        if self.rule is not None and not self.rule.is_lookup_table:
            return list(self.rule.required_columns.names)
        names = collect_required_columns(self.spec.decision, self.spec.measures).names
        return list(dict.fromkeys(map(str, [*names, *self.valuations.columns])))

    def _create_evaluator(
        self,
        data: Data,
        measures: Sequence[Measure],
        count: str | None,
        weight: str | None,
        allow_missing: Columns,
        strict: bool,
    ) -> RuleEvaluator:
        allowed = validate_column_names(allow_missing, "allow_missing=")
        options = BindOptions(measures, count, weight, allow_missing=allowed)
        defaults = BindOptions(
            (), self._count_column, self._weight_column, allow_missing=self._allow_missing
        )
        problem = bind_new_rows(self.spec, self.policy, data, options, defaults)
        return RuleEvaluator(problem, self.policy.compute_probabilities(problem.dataset), strict)


def _describe_termination(spec: Spec, verified: VerifiedResult) -> list[str]:
    if verified.status == "optimal":
        return []
    notes = [describe_stop(verified.context.deadline)] if verified.is_stopped else []
    return [*notes, *describe_leximin_levels(spec, verified.evaluator, verified.proved_level_count)]


def _collect_notes(
    spec: Spec, verified: VerifiedResult, rounding_notes: Sequence[str]
) -> list[str]:
    policy, evaluator = verified.policy, verified.evaluator
    notes: list[str] = [*verified.context.notes, *describe_zero_utilities(spec, evaluator)]
    if isinstance(family := verified.context.family, TieReporting):
        notes += family.describe_ties(policy, spec.randomize)
    notes += [
        *rounding_notes,
        *describe_constant_rule(spec, policy, evaluator, verified.is_stopped),
    ]
    if isinstance(policy, Rule):
        notes += describe_small_groups(policy, evaluator)
        notes += describe_unlabelled_actions(spec, evaluator)
    notes += describe_coverage(verified.list_uncovered_groups(spec))
    return [*notes, *describe_binning(verified)]


def _add_zero_weight_rows(
    rule: Rule, dataset: Dataset, probabilities: ActionProbabilities
) -> ActionProbabilities:
    """Extend `probabilities` to the rows that were dropped for their weight of zero.

    Such a row gets NaN if `rule` cannot be evaluated on it.
    """
    if dataset.kept_row_mask is None:
        return probabilities
    missing_code = len(probabilities.distributions)
    codes = np.full(len(dataset.kept_row_mask), missing_code)
    codes[dataset.kept_row_mask] = probabilities.codes
    distributions = [probabilities.distributions, np.full((1, len(rule.actions)), np.nan)]
    rows = np.flatnonzero(~dataset.kept_row_mask)
    for name in rule.uses:
        cells = dataset.source[name].iloc[rows]
        is_known = cells.isin(dataset.values[name]) | (cells.isna() & (name in dataset.missing))
        rows = rows[is_known.to_numpy()]
    with suppress(DataError):
        dropped = rule.compute_probabilities(rule.create_dataset(dataset.source.iloc[rows]))
        codes[rows] = dropped.codes + missing_code + 1
        distributions.append(dropped.distributions)
    return ActionProbabilities(codes, np.concatenate(distributions))
