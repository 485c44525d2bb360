"""The base class of rules, which compute probabilities and decisions for new rows."""

from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import numpy as np
import pandas as pd

from fairopt._util.arrays import AnySeries, Floats, Ints
from fairopt._util.formatting import format_list
from fairopt.data.column_validation import (
    coerce_frame,
    create_flat_index,
    describe_rows,
    get_column,
)
from fairopt.data.dataframe_adapters import Frame
from fairopt.data.dataset import Dataset
from fairopt.errors import DataError, SpecError
from fairopt.rules.categories import normalize_categories, normalize_features
from fairopt.rules.hashing import Hashes, hash_canonical_rows, hash_exact_rows
from fairopt.rules.ids import parse_ids, validate_repeated_ids
from fairopt.rules.margins import DecisionMargins, create_undefined_margins
from fairopt.rules.policy import Policy
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.sampling import BatchSampler, draw_by_id, resolve_seed
from fairopt.spec.decision import BindOptions
from fairopt.spec.required_columns import RequiredColumns
from fairopt.spec.validation import Columns, set_fields, validate_column_name, validate_column_names
lazy from fairopt.rules.sql.query import build_decision_query


class Monitor(Protocol):
    """Holds a rule's spec. It is implemented above this package, which imports no solver."""

    def encode_record(self) -> Any: ...

    def check_requirements(
        self, rule: Rule, data: Any, options: BindOptions, current: str | None, selected: object
    ) -> pd.DataFrame: ...


class Rule(Policy):
    """A function from a row to a probability distribution over actions.

    Obtain one from `Solution.rule` or `fairopt.load`. It applies to rows that it was not solved
    on, and each row's action is drawn from that row's distribution.

    Attributes
    ----------
    actions : tuple
        The possible decisions, in the order of the columns of `probabilities`.
    uses : tuple of str
        The group columns that the rule depends on.
    about : mapping
        A description of the spec, and the status, objective and bound of the solve.

    Examples
    --------
    >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
    >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
    >>> rule = fo.solve(spec, data).rule
    >>> rule.actions, rule.reads.names
    ((0, 1), ['score'])
    """

    actions: tuple[Any, ...]
    uses: tuple[str, ...]
    ranks_lists: ClassVar[bool] = False
    """Whether a row's decision is its position in a list, and so depends on the other rows."""
    _monitor: Monitor | None = None

    @property
    def known_values(self) -> Mapping[str, tuple[Any, ...]]:
        """The values seen when solving, for each column in `uses` and each non-numeric feature."""
        return {}

    @property
    def required_columns(self) -> RequiredColumns:
        """The input columns by role. Subclasses override this."""
        return RequiredColumns(categories=self.uses)

    @property
    def reads(self) -> RequiredColumns:
        """The input columns that the rule needs; `reads.names` lists them."""
        return self.required_columns

    @property
    def is_deterministic(self) -> bool:
        """True if the rule is known to give every possible row one action with probability 1."""
        return False

    @property
    def is_binary_selection(self) -> bool:
        """True if the rule thresholds a score to choose between rejection and selection."""
        return False

    @property
    def score_thresholds(self) -> Floats | None:
        """The finite thresholds of a step function of one score; None for any other rule."""
        return None

    def reset_row_index(self, index: pd.Index) -> None:
        """Replace any stored row labels by their positions in `index`, in place."""

    def create_dataset(self, frame: pd.DataFrame) -> Dataset:
        """Group `frame` by `uses`. A missing value is valid only if the rule has a cell for it."""
        return Dataset(frame, self.uses, nullable=self.known_values.keys() & set(self.uses))

    def evaluate_frame(self, data: Frame) -> tuple[pd.DataFrame, ActionProbabilities]:
        """Return `data` in the rule's spellings and dtypes, and each row's action distribution."""
        frame = normalize_features(
            coerce_frame(data), self.required_columns.features, self.known_values
        )
        try:
            return frame, self.compute_probabilities(self.create_dataset(frame))
        except DataError:  # normalizing on failure saves clean data a pass over each group column
            normalized = normalize_categories(frame, self.uses, self.known_values)
            if normalized is frame:
                raise
        return normalized, self.compute_probabilities(self.create_dataset(normalized))

    def compute_margins(self, dataset: Dataset, actions: Ints) -> DecisionMargins:
        """Return each row's margin, given its action index. Rules with thresholds override this."""
        return create_undefined_margins(dataset.row_count)

    def compute_explanation(
        self, frame: pd.DataFrame, probabilities: ActionProbabilities, actions: Ints
    ) -> dict[str, Floats]:
        """Return the numeric columns of `explain_decisions`, from `evaluate_frame`'s results."""
        margins = create_undefined_margins(0)
        if len(frame):
            margins = self.compute_margins(self.create_dataset(frame), actions)
        probability = probabilities.distributions[probabilities.codes, actions]
        return {"probability": probability, **margins._asdict()}

    def hash_inputs(self, frame: pd.DataFrame) -> Hashes:
        """Hash each row's values in the required columns."""
        columns = [get_column(frame, name) for name in sorted(self.required_columns.names)]
        return hash_canonical_rows(columns, len(frame))

    def probabilities(self, data: Frame) -> pd.DataFrame:
        """Compute the probability of each action for each row.

        Parameters
        ----------
        data : DataFrame
            A table with the columns in `reads.names`.

        Returns
        -------
        pandas.DataFrame
            One column per action, on the index of `data`. Each row sums to 1.

        Raises
        ------
        DataError
            If a required column is absent, or has a missing value or an unknown group.

        Examples
        --------
        >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
        >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
        >>> fo.solve(spec, data).rule.probabilities(pd.DataFrame({"score": [0, 5]}))
             0    1
        0  1.0  0.0
        1  0.0  1.0
        """
        frame, probabilities = self.evaluate_frame(data)
        return probabilities.to_frame(frame.index, create_flat_index(self.actions))

    def decide(
        self,
        data: Frame,
        seed: int | None = None,
        id: str | None = None,
        *,
        allow_repeated_ids: bool = False,
    ) -> AnySeries:
        """Draw an action for each row from `probabilities(data)`.

        With `seed` and `id`, a row's uniform draw is the first 13 hexadecimal digits of
        md5("<seed>:<id>") divided by 2^52. Low draws map to the last action.

        Parameters
        ----------
        data : DataFrame
            A table with the columns in `reads.names`.
        seed : int, optional
            Makes the draws reproducible. By default, each call makes new draws.
        id : str, optional
            A column of identifiers. With it, a row's draw is the same in any batch. Without it,
            seeded draws depend on the whole batch.
        allow_repeated_ids : bool, default False
            Whether different rows may have the same id, and therefore the same draw.

        Returns
        -------
        pandas.Series
            The actions, on the index of `data`, with the name "decision".

        Raises
        ------
        DataError
            If `probabilities` does, if an id is invalid or repeated, or if `seed` is given without
            `id` for a batch of under 100 rows that has a randomized row.

        Examples
        --------
        >>> data = pd.DataFrame({"case": list("abcd"), "score": [1, 2, 3, 4], "y": [0, 0, 1, 1]})
        >>> spec = fo.Spec(fo.Classification("score", "y"), maximize=fo.accuracy)
        >>> fo.solve(spec, data).rule.decide(data, seed=7, id="case").tolist()
        [0, 0, 1, 1]
        """
        resolved_seed = resolve_seed(seed)
        frame, probabilities = self.evaluate_frame(data)

        def draw_uniform(rows: Ints) -> Floats:
            if id is not None:
                id_column = get_column(frame, validate_column_name(id, "id="))
                ids = parse_ids(id_column)
                if not allow_repeated_ids:
                    validate_repeated_ids(
                        id_column,
                        ids,
                        lambda repeated: hash_exact_rows(frame.iloc[repeated].drop(columns=id)),
                    )
                return draw_by_id(resolved_seed, ids.take(rows))
            if seed is None or not len(rows):
                return np.random.default_rng(resolved_seed).random(len(rows))
            sampler = BatchSampler(resolved_seed)
            sampler.add_rows(self.hash_inputs(frame), rows)
            return sampler.compute_draws()

        decisions = create_flat_index(self.actions).take(probabilities.draw_actions(draw_uniform))
        return pd.Series(decisions.array, index=frame.index, name="decision", copy=False)

    def rank_items(self, data: Frame, seed: int | None = None, id: str | None = None) -> AnySeries:
        """Draw an order of each query's items, for the rule of a `Ranking`.

        Parameters
        ----------
        data : DataFrame
            A table with the columns in `reads.names`, and all the rows of each query.
        seed : int, optional
            Makes the draws reproducible. A query then draws the same offsets in every call, so
            change the seed when a query is repeated. By default, each call makes new draws.
        id : str, optional
            A column that identifies the items of a query. With it, ties are broken independently
            of the row order, and the positions equal those of `to_sql`.

        Returns
        -------
        pandas.Series
            Each row's position in its query, from 1, on the index of `data`. The numbering
            continues past `position_count`.

        Raises
        ------
        DataError
            If a value is missing, a group is unknown, or a query cannot meet a `PrefixQuota`.
        SpecError
            If the rule is not that of a `Ranking`.

        Examples
        --------
        >>> items = pd.DataFrame({"query": list("aabb"), "relevance": [1, 2, 4, 3]})
        >>> spec = fo.Spec(fo.Ranking("relevance", query="query"), maximize=fo.total_value)
        >>> fo.solve(spec, items).rule.rank_items(items).tolist()
        [2, 1, 1, 2]
        """
        raise SpecError("this rule decides each row alone. Use decide, or solve a fo.Ranking.")

    def explain_decisions(self, data: Frame, decisions: AnySeries | None = None) -> pd.DataFrame:
        """Tabulate each row's action, its probability, and its distance to the threshold.

        Parameters
        ----------
        data : DataFrame
            A table with the columns in `reads.names`.
        decisions : Series, optional
            The result of `decide(data)`. By default, each row's most probable action is explained.

        Returns
        -------
        pandas.DataFrame
            The columns `action`, `probability`, `score`, `offset`, `threshold` and `distance`, on
            the index of `data`. `distance` is `score + offset - threshold`. With ordered actions,
            `threshold` is the nearest one; otherwise it is the `score + offset` of the best other
            action. A value that the rule does not define is NaN.

        Raises
        ------
        DataError
            If `probabilities` does, or `decisions` has another index or a value that is no action.

        Examples
        --------
        >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
        >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
        >>> fo.solve(spec, data).rule.explain_decisions(pd.DataFrame({"score": [1, 4]}))
           action  probability  score  offset  threshold  distance
        0       0          1.0    1.0     0.0        3.0      -2.0
        1       1          1.0    4.0     0.0        3.0       1.0
        """
        frame, probabilities = self.evaluate_frame(data)
        actions = create_flat_index(self.actions)
        if decisions is None:
            indices = probabilities.distributions.argmax(axis=1).take(probabilities.codes)
        else:
            indices = _encode_decisions(decisions, actions, frame.index)
        columns = self.compute_explanation(frame, probabilities, indices)
        return pd.DataFrame({"action": actions.take(indices).array, **columns}, frame.index)

    def set_monitor(self, monitor: Monitor) -> None:
        set_fields(self, _monitor=monitor)

    def get_monitor(self) -> Monitor:
        if self._monitor is None:
            raise DataError(
                "this rule does not hold its requirements: it was saved by fairopt 0.1.0, or its "
                "spec has a function or a class that a file cannot hold. Solve and save it again, "
                "or use fo.check(requirements, rows, rule.probabilities(rows))."
            )
        return self._monitor

    def encode_baseline(self) -> Any:
        return None if self._monitor is None else self._monitor.encode_record()

    def check_requirements(
        self,
        data: Any,
        *,
        count: str | None = None,
        weight: str | None = None,
        allow_missing: Columns = (),
        current: str | None = None,
        selected: object = None,
    ) -> pd.DataFrame:
        """Test whether the rule still meets the requirements that it was solved for.

        Parameters
        ----------
        data : DataFrame or lazy table
            New rows. Without the label, the requirements that read it are "not measured".
        count, weight, allow_missing : optional
            As in `solve`. They default to those of the solve, if `data` has those columns.
        current : str, optional
            A column of other decisions, whose values are shown beside the rule's.
        selected : hashable, optional
            The value in `current` that stands for the second of two actions.

        Returns
        -------
        DataFrame
            A row per requirement, with its `value`, the 95% interval from `low` to `high`, whether
            it `holds` on these rows, and a `verdict`: "holds", "within sampling error", "broken" or
            "not measured". Its attribute `shifts` compares each input column with the solve's, and
            `write_report` accepts it.

        Raises
        ------
        DataError
            If `data` lacks a column, has a group that the rule was not solved for, or the rule was
            saved without its requirements.

        Examples
        --------
        >>> data = pd.DataFrame({"score": range(200), "label": [0] * 100 + [1] * 100})
        >>> decision = fo.Classification("score", "label")
        >>> spec = fo.Spec(decision, maximize=fo.accuracy, require=fo.selection_rate <= 0.5)
        >>> rule = fo.solve(spec, data).rule
        >>> rule.check_requirements(data.tail(190))["verdict"].tolist()
        ['within sampling error']
        >>> rule.check_requirements(data.tail(120))["verdict"].tolist()
        ['broken']
        """
        allowed = validate_column_names(allow_missing, "allow_missing=")
        options = BindOptions(count=count, weight=weight, allow_missing=allowed)
        return self.get_monitor().check_requirements(self, data, options, current, selected)

    def to_sql(
        self,
        table: str | tuple[str, ...],
        seed: int | None = None,
        id: str | None = None,
        *,
        dialect: str = "duckdb",
        name: str = "decision",
    ) -> str:
        """Build a SQL query that makes the same decisions as `decide`.

        Parameters
        ----------
        table : str or tuple of str
            A table or view, such as "people", "hr.people" or ("hr", "people").
        seed : int, optional
            As in `decide`. Required for a randomized rule.
        id : str, optional
            As in `decide`. Required for a randomized rule. Rows with one id share one draw.
        dialect : {"duckdb", "spark", "postgres"}, default "duckdb"
            The target engine.
        name : str, default "decision"
            The name of the output column.

        Returns
        -------
        str
            A SELECT of the columns of `table` and the column `name`, which is NULL in each row
            for which `decide` would raise `DataError`.

        Raises
        ------
        SpecError
            If the rule depends on a fitted model or on stored rows, or if it is randomized and
            `seed` or `id` is missing.

        Examples
        --------
        >>> data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
        >>> spec = fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy)
        >>> fo.solve(spec, data).rule.to_sql("hr.people", dialect="postgres")
        'SELECT ... AS "decision" FROM "hr"."people" ...'
        """
        return build_decision_query(
            self,
            self.actions,
            is_deterministic=self.is_deterministic,
            table=table,
            seed=seed,
            id=id,
            dialect_name=dialect,
            output_name=name,
        )


def _encode_decisions(decisions: object, actions: pd.Index, index: pd.Index) -> Ints:
    """Return the index in `actions` of each of `decisions`, which must be a Series on `index`."""
    if not isinstance(decisions, pd.Series) or not decisions.index.equals(index):
        raise DataError(
            "decisions= must be a Series on the index of data, as decide(data) returns."
        )
    indices: Ints = actions.get_indexer(create_flat_index(decisions.tolist()))
    if (indices < 0).any():
        raise DataError(
            f"decisions= has a value that is not among the actions {format_list(actions)} "
            f"({describe_rows(index, indices < 0)}). Pass the result of decide(data)."
        )
    return indices
