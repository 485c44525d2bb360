"""Streams a file through a rule in chunks, so that it may be larger than memory."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fairopt._util.arrays import Floats, Ints, mix_hashes
from fairopt._util.formatting import normalize_key
from fairopt.errors import DataError
from fairopt.io.read_options import ReadOptions
from fairopt.io.record_batch import RowBatch, trim_whitespace
from fairopt.io.table_reader import TableReader
from fairopt.io.type_coercion import iterate_rule_frames
from fairopt.rules.hashing import Hashes, hash_strings
from fairopt.rules.ids import find_repeated_hashes, hash_ids, parse_ids, validate_repeated_ids
from fairopt.rules.margins import DecisionMargins
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.rules.sampling import BatchSampler, draw_by_id, resolve_seed


def list_output_columns(rule: Rule, name: str, explain: bool) -> list[str]:
    """Return the decision column `name` and, with `explain`, the columns that explain it."""
    suffixes = (
        ("exposure", "score") if rule.ranks_lists else ("probability", *DecisionMargins._fields)
    )
    return [name, *(f"{name}_{suffix}" for suffix in suffixes if explain)]


def iterate_decided_batches(
    rule: Rule,
    path: Path,
    action_counts: Counter[Any],
    *,
    seed: int | None,
    id: str | None,
    allow_repeated_ids: bool,
    name: str,
    read_options: ReadOptions,
    explain: bool = False,
) -> Iterator[pa.Table]:
    """Yield the rows of `path` with the columns of `list_output_columns`.

    `action_counts` is updated in place. Repeated ids raise `DataError` only after the last chunk,
    so write the output to a temporary file.
    """
    reader = TableReader(path, [*rule.required_columns.names, *filter(None, [id])], read_options)
    names = [header.strip() for header in reader.header.names]
    output_names = list_output_columns(rule, name, explain)
    for each in output_names:
        if normalize_key(each) in map(normalize_key, names):
            raise DataError(
                f"{path.name!r} already has a column {each!r}. Name the output column with --as."
            )
    if id:  # if the rule reads the id column too, use the rule's spelling of its name
        key = normalize_key(id)
        id = next((n for n in rule.required_columns.names if normalize_key(n) == key), id)
    if rule.ranks_lists:
        for rows, outputs in _rank_file(rule, reader, action_counts, seed, id, explain):
            yield pa.table([*rows.columns, *outputs], [*names[: len(rows.columns)], *output_names])
        return
    sampler = _FileSampler(rule, reader, seed, id, allow_repeated_ids)
    actions = _build_action_array(rule.actions)
    for rows, frame, probabilities, action_indices in sampler.sample_actions():
        action_counts.update(
            dict(zip(rule.actions, np.bincount(action_indices).tolist(), strict=False))
        )
        columns = [*rows.columns, actions.take(action_indices)]
        if explain:
            explanation = rule.compute_explanation(frame, probabilities, action_indices)
            columns += [pa.array(values, from_pandas=True) for values in explanation.values()]
        yield pa.table(columns, [*names[: len(rows.columns)], *output_names])


def _rank_file(
    rule: Rule,
    reader: TableReader,
    position_counts: Counter[Any],
    seed: int | None,
    id: str | None,
    explain: bool,
) -> Iterator[tuple[RowBatch, list[pa.Array]]]:
    """Yield each chunk with its output columns, in a second pass over the file.

    A query's rows may be anywhere, so the first pass keeps the columns that the rule reads.
    """
    chunks = iterate_rule_frames(reader, rule.required_columns, rule.known_values, id)
    frame = pd.concat(chunk for _, chunk in chunks)
    positions = rule.rank_items(frame, seed, id)
    position_counts.update(positions.value_counts().to_dict())
    table = rule.explain_decisions(frame, positions) if explain else positions.to_frame()
    start = 0
    for rows in reader.iterate_batches():
        part = table.iloc[start : (start := start + len(rows.lines))]
        yield rows, [pa.array(column.to_numpy()) for _, column in part.items()]


class _FileSampler:
    """Reproduces, chunk by chunk, the draws of `Rule.decide` on the whole file."""

    def __init__(
        self,
        rule: Rule,
        reader: TableReader,
        seed: int | None,
        id: str | None,
        allow_repeated_ids: bool,
    ) -> None:
        self._rule, self._reader, self._id = rule, reader, id
        self._is_seeded, self._seed = seed is not None, resolve_seed(seed)
        self._rng = np.random.default_rng(self._seed)
        self._allow_repeated_ids = allow_repeated_ids
        self._id_hashes: list[Hashes] = []
        self._draw_count = 0

    def sample_actions(self) -> Iterator[tuple[RowBatch, pd.DataFrame, ActionProbabilities, Ints]]:
        for rows, frame, probabilities in self._compute_probabilities():
            actions = probabilities.draw_actions(partial(self._draw_rows, frame))
            yield rows, frame, probabilities, actions
        if self._id is not None and not self._allow_repeated_ids:
            self._validate_repeated_ids(self._id)

    def _read_frames(self) -> Iterator[tuple[RowBatch, pd.DataFrame]]:
        return iterate_rule_frames(
            self._reader, self._rule.required_columns, self._rule.known_values, self._id
        )

    def _compute_probabilities(
        self,
    ) -> Iterator[tuple[RowBatch, pd.DataFrame, ActionProbabilities]]:
        row_count = 0
        for rows, frame in self._read_frames():
            # A lookup table finds rows by the default pandas index, not by line number.
            positions = pd.RangeIndex(row_count, row_count := row_count + len(frame))
            try:
                normalized, probabilities = self._rule.evaluate_frame(frame.set_axis(positions))
            except DataError:
                self._rule.evaluate_frame(frame)  # raise the same error, with the line number
                raise
            yield rows, normalized.set_axis(frame.index), probabilities

    def _draw_rows(self, frame: pd.DataFrame, rows: Ints) -> Floats:
        if self._id is not None:
            ids = parse_ids(frame[self._id])
            if not self._allow_repeated_ids:
                self._id_hashes.append(hash_ids(ids))
            return draw_by_id(self._seed, ids.take(rows))
        if not self._is_seeded or not len(rows):
            return self._rng.random(len(rows))
        self._draw_count += len(rows)
        return self._batch_draws[self._draw_count - len(rows) : self._draw_count]

    @cached_property
    def _batch_draws(self) -> Floats:
        """The seeded draws without ids, whose digest of all rows needs a second pass."""
        sampler = BatchSampler(self._seed)
        for _, frame, probabilities in self._compute_probabilities():
            sampler.add_rows(self._rule.hash_inputs(frame), probabilities.find_randomized_rows())
        return sampler.compute_draws()

    def _validate_repeated_ids(self, id: str) -> None:
        """Read the file again only if some id's hash repeats, and compare just those rows."""
        repeated_hashes = find_repeated_hashes(np.concatenate(self._id_hashes))
        if not len(repeated_hashes):
            return
        id_chunks, row_hashes = [], []
        id_index = self._reader.get_column_index(id)
        for (rows, frame), hashes in zip(self._read_frames(), self._id_hashes, strict=True):
            nearest = repeated_hashes.take(repeated_hashes.searchsorted(hashes), mode="clip")
            selected = np.flatnonzero(nearest == hashes)
            id_chunks.append(frame[id].iloc[selected])
            cells = (c.take(selected) for i, c in enumerate(rows.columns) if i != id_index)
            row_hashes.append(
                mix_hashes((hash_strings(trim_whitespace(c)) for c in cells), len(selected))
            )
        id_column = pd.concat(id_chunks)
        validate_repeated_ids(id_column, parse_ids(id_column), np.concatenate(row_hashes).take)


def _build_action_array(actions: Sequence[Any]) -> pa.Array:
    is_uniform = len(set(map(type, actions))) == 1 and isinstance(actions[0], int | float)
    return pa.array(actions if is_uniform else map(str, actions))
