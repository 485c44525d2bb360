"""Envy by stochastic dominance, as rows of a program and as a direct evaluation.

A top set S of agent i has its items of some rank or better. With P_j(S) for j's expected number of
items in S, the envy of i is the maximum over j and S of (w_i / w_j) (P_j(S) - d) - P_i(S), and at
least 0. `d` is the number of items dropped from j's bundle: 0, or 1 for envy up to one item.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from fairopt._util.arrays import Floats, Ints, concatenate_ranges, find_run_starts, rank_within
from fairopt._util.messages import Parameter
from fairopt._util.size_limits import MAX_PAIR_TERMS
from fairopt.compiler.canonicalization import Compiler
from fairopt.compiler.disjunction import Maximum
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.expression_visitor import ExpressionVisitor
from fairopt.decisions.assignment.instance import AssignmentInstance
from fairopt.decisions.assignment.serial_shares import compute_serial_shares
from fairopt.errors import SpecError, require_at_most
from fairopt.solvers.affine import Affine, extract_triplets
from fairopt.solvers.program import Program
from fairopt.spec.atoms import PerEntityMeasure

_DROPPED_COUNTS = frozendict({"envy": 0, "envy up to one": 1})
_SEPARATION_TOLERANCE = 1e-9
_ROWS_PER_SET = 2  # in one round of separation
_BLOCK_CELLS = 4_000_000
_SIZE_HINT = "Keep only each agent's best choices."


def visit_dominance_envy(
    instance: AssignmentInstance, measure: PerEntityMeasure, visitor: ExpressionVisitor
) -> Affine:
    """Return the envy of each agent, as variables of a compiler or as an evaluator's constants."""
    if measure.name not in _DROPPED_COUNTS:
        raise SpecError(
            t'{measure} needs an Assignment with {Parameter("value")}. With ranks, use up_to="one".'
        )
    dropped_count = _DROPPED_COUNTS[measure.name]
    if isinstance(visitor, Compiler):
        return _compile_envy(instance, dropped_count, visitor)
    assert isinstance(visitor, RuleEvaluator)
    return Affine.from_constants(
        _evaluate_envy(instance, dropped_count, visitor.get_action_totals()[:, 1])
    )


def _evaluate_envy(instance: AssignmentInstance, dropped_count: int, shares: Floats) -> Floats:
    """Return each agent's envy, given each pair's probability."""
    weights, values = instance.entitlement, instance.values
    holders = sparse.csr_array((shares, (instance.pair_items, instance.pair_agents)))
    holders.eliminate_zeros()
    order = np.lexsort((-values, instance.pair_agents))
    max_envy = np.zeros(len(weights))
    for agent, pairs in enumerate(
        np.split(order, np.cumsum(np.bincount(instance.pair_agents))[:-1])
    ):
        items = instance.pair_items[pairs]
        starts, stops = holders.indptr[items], holders.indptr[items + 1]
        entries = concatenate_ranges(starts, stops)
        others, columns = np.unique(holders.indices[entries], return_inverse=True)
        table = np.zeros((len(pairs), len(others)))
        table[np.repeat(np.arange(len(pairs)), stops - starts), columns] = holders.data[entries]
        envy = (table.cumsum(axis=0) - dropped_count) * (weights[agent] / weights[others])
        is_last_of_rank = np.append(np.diff(values[pairs]) != 0, True)
        max_envy[agent] = (envy - shares[pairs].cumsum()[:, None])[is_last_of_rank].max(initial=0)
    return max_envy


def _compile_envy(instance: AssignmentInstance, dropped_count: int, compiler: Compiler) -> Affine:
    """Return epigraph variables that bound each agent's envy from above."""
    program, weights = compiler.program, instance.entitlement
    active = compiler.context.lazy_constraints.setdefault(("dominance", dropped_count), {})
    rows = DominanceRows(instance, dropped_count, program, active)
    if compiler.is_compiling_one_draw:
        rows.add_all_rows(program)
    else:
        if not active:
            rows.activate_top_holders(compute_serial_shares(instance), np.zeros(rows.set_count))
        compiler.lazy_rows.append(rows)
    max_envy = Affine.from_constants(np.bincount(instance.pair_agents) * weights / weights.min())
    compiler.maxima.append(Maximum(rows.envy_variables, max_envy, np.arange(len(weights))))
    return Affine.from_variables(rows.envy_variables)


class DominanceRows:
    """The `LazyRows` m_S >= (P_j(S) - d) / w_j, with one variable m_S for each distinct top set.

    Agents who share a top set share its variable, so identical agents need no row per pair of
    them. The constructor adds the variables and the rows of each agent's own top sets to `program`.
    `active` is the ordered set of the other active rows, each keyed by S * agent count + j.
    """

    def __init__(
        self,
        instance: AssignmentInstance,
        dropped_count: int,
        program: Program,
        active: dict[int, None],
    ) -> None:
        self._instance, self._dropped_count, self._active = instance, dropped_count, active
        self._agent_count = len(instance.agents)
        agents, sets, self._set_items = _list_top_sets(instance)
        self.set_count = self._set_items.shape[0]
        self._pair_numbers = sparse.csr_array(
            (np.arange(1, instance.pair_count + 1), (instance.pair_agents, instance.pair_items))
        )
        self.envy_variables = program.add_variables("envy", self._agent_count, 0)
        self._maxima = program.add_variables("most of top set", self.set_count, 0)
        own_keys = sets * self._agent_count + agents
        self._own_keys = set(own_keys.tolist())
        self._add_rows(program, "own top set", own_keys)
        rows, pairs = self._find_pairs(sets, agents)
        indices = np.arange(len(agents))
        entries = (
            np.concatenate([instance.entitlement[agents], -np.ones(len(agents) + len(rows))]),
            (
                np.concatenate([indices, indices, rows]),
                np.concatenate([self._maxima[sets], self.envy_variables[agents], pairs]),
            ),
        )
        program.add_rows("envy at most", sparse.csr_array(entries), upper=0)

    def _find_pairs(self, sets: Ints, agents: Ints) -> tuple[Ints, Ints]:
        """Return each index k with each pair of `agents[k]` whose item is in `sets[k]`."""
        products = sparse.csr_array(self._set_items[sets].multiply(self._pair_numbers[agents]))
        rows, _, pair_numbers = extract_triplets(products)
        return rows, pair_numbers.astype(np.intp) - 1

    def _add_rows(self, program: Program, name: str, keys: Ints) -> None:
        sets, agents = np.divmod(keys, self._agent_count)
        rows, pairs = self._find_pairs(sets, agents)
        entries = (
            np.append(-self._instance.entitlement[agents], np.ones(len(rows))),
            (np.append(np.arange(len(keys)), rows), np.append(self._maxima[sets], pairs)),
        )
        body = sparse.csr_array(entries, shape=(len(keys), program.column_count))
        program.add_rows(name, body, upper=self._dropped_count)

    def add_active_rows(self, program: Program) -> None:
        self._add_rows(program, "top set", np.fromiter(self._active, np.intp))

    def add_all_rows(self, program: Program) -> None:
        term_count = int(self._set_items.sum(axis=0) @ np.bincount(self._instance.pair_items))
        require_at_most(MAX_PAIR_TERMS, term_count, "terms of envy in one draw", _SIZE_HINT)
        blocks = self._iterate_holdings(np.ones(self._instance.pair_count))
        keys = np.concatenate([sets * self._agent_count + agents for sets, agents, _ in blocks])
        self._add_rows(program, "top set", keys[~np.isin(keys, list(self._own_keys))])

    def activate_violated_rows(self, values: Floats) -> int:
        limits = values[self._maxima] + _SEPARATION_TOLERANCE
        return self.activate_top_holders(values[: self._instance.pair_count], limits)

    def activate_top_holders(self, shares: Floats, limits: Floats) -> int:
        """Activate the rows of the agents who most exceed each top set's entry of `limits`."""
        previous_count = len(self._active)
        for sets, agents, amounts in self._iterate_holdings(shares):
            excess = (amounts - self._dropped_count) / self._instance.entitlement[agents] - limits[
                sets
            ]
            violated = np.flatnonzero(excess > 0)
            violated = violated[np.lexsort((-excess[violated], sets[violated]))]
            violated = violated[rank_within(sets[violated]) < _ROWS_PER_SET]
            keys = (sets[violated] * self._agent_count + agents[violated]).tolist()
            self._active.update((key, None) for key in keys if key not in self._own_keys)
        return len(self._active) - previous_count

    def _iterate_holdings(self, shares: Floats) -> Iterator[tuple[Ints, Ints, Floats]]:
        """Yield S, j and P_j(S) wherever that is positive, in blocks of sets."""
        instance, step = self._instance, max(1, _BLOCK_CELLS // self._agent_count)
        holders = sparse.csr_array((shares, (instance.pair_items, instance.pair_agents)))
        holders.eliminate_zeros()
        for start in range(0, self.set_count, step):
            sets, agents, amounts = extract_triplets(
                self._set_items[start : start + step] @ holders
            )
            yield sets + start, agents.astype(np.intp), amounts


def _list_top_sets(instance: AssignmentInstance) -> tuple[Ints, Ints, sparse.csr_array]:
    """Return the agent and set index of each top set, and the items of each distinct set."""
    order = np.lexsort((-instance.values, instance.pair_agents))
    agents, items = instance.pair_agents[order], instance.pair_items[order]
    stops = np.append(
        np.flatnonzero(find_run_starts(agents, instance.values[order]))[1:], len(order)
    )
    starts = np.searchsorted(agents, agents[stops - 1])
    require_at_most(
        MAX_PAIR_TERMS, int((stops - starts).sum()), "terms of envy by rank", _SIZE_HINT
    )
    indices: dict[bytes, int] = {}
    sets = np.array(
        [
            indices.setdefault(np.sort(items[start:stop]).tobytes(), len(indices))
            for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)
        ]
    )
    first = np.unique(sets, return_index=True)[1]
    pointers = np.append(0, np.cumsum((stops - starts)[first]))
    columns = items[concatenate_ranges(starts[first], stops[first])]
    set_items = sparse.csr_array(
        (np.ones(len(columns)), columns, pointers), (len(first), len(instance.items))
    )
    return agents[stops - 1].astype(np.intp), sets, set_items.sorted_indices()
