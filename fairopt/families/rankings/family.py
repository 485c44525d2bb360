"""The family of all distributions over the orders of each list."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fairopt._util.formatting import format_list
from fairopt._util.messages import Note, Parameter
from fairopt._util.size_limits import MAX_EXPORTED_POSITIONS
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.family import SolveContext
from fairopt.errors import Infeasible, SpecError, require_at_most
from fairopt.families.rankings.compact import add_assignment_variables, get_full_ranges
from fairopt.families.rankings.lists import ItemLists
from fairopt.families.rankings.mixture import solve_order_mixture
from fairopt.families.rankings.pricing import RankingPricingProblem, list_form_columns
from fairopt.families.rankings.quotas import build_quota_table, find_shortage
from fairopt.families.rankings.single_order import SingleOrderSearch
from fairopt.solvers.backend import Backend
from fairopt.solvers.program import Program, SolveResult, Status
from fairopt.spec.prefix_quota import PrefixQuota

_MAX_CACHED_PROBLEMS = 3
_PER_QUERY_NOTE = Note(
    "per_query_offsets",
    "A requirement within each query gives every query offsets of its own, so the rule ranks only "
    "these queries. Solve again for other queries, or when a query's items change.",
)


class RankingFamily:
    """`uses` has the group columns that a rule may read, besides the query."""

    def __init__(self, lists: ItemLists, uses: Sequence[str]) -> None:
        self._lists, self._uses = lists, {*uses, lists.settings.query}
        self._pricing_problems: dict[object, RankingPricingProblem] = {}
        self._shortage_error: Infeasible | None = None

    def _get_pricing_problem(self, model: CompiledModel) -> RankingPricingProblem:
        """Return the pricing problem of `model`, and record any shortage under its quotas."""
        named_quotas = [
            (name, clause)
            for name, requirement in model.ex_post.items()
            for clause in requirement.clauses
            if isinstance(clause, PrefixQuota)
        ]
        quotas = [quota for _, quota in named_quotas]
        if any(form.scope.multiplier for form in model.linear_forms):
            raise SpecError(
                t"a ranking for ProxyGroups would have to read their probabilities. Where reading "
                t"a group is lawful, group by a column in {Parameter('uses')}."
            )
        columns = [*map(list_form_columns, model.linear_forms), *(quota.by for quota in quotas)]
        if unused := sorted({name for names in columns for name in names} - self._uses):
            raise SpecError(
                t"the spec groups by {format_list(unused)}, so the rule must read that to rank. "
                t"Add it to {Parameter('uses')}."
            )
        table = build_quota_table(self._lists.dataset, quotas)
        key = (tuple(model.linear_forms), table, model.randomize)
        if key not in self._pricing_problems:
            recent = list(self._pricing_problems.items())[1 - _MAX_CACHED_PROBLEMS :]
            created = RankingPricingProblem(self._lists, model, table)
            self._pricing_problems = dict(recent) | {key: created}
        pricing = self._pricing_problems[key]
        pricing.linking_variables, self._shortage_error = model.linking_variables, None
        if table and (shortage := find_shortage(table, self._lists, pricing.scorer.row_classes)):
            share, group = table.strict_shares[shortage.group], table.keys[shortage.group]
            name = next(n for n, quota in named_quotas if share in quota.min_share.values())
            repair = {name: {group if len(group) > 1 else group[0]: shortage.max_share}}
            self._shortage_error = Infeasible(shortage.message, [name], [repair])
        return pricing

    def find_structural_infeasibility(self, backend: Backend) -> Infeasible | None:
        return self._shortage_error

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        pricing = self._get_pricing_problem(model)
        if self._shortage_error is not None:
            return SearchResult(SolveResult(Status.INFEASIBLE))
        solve_linear_model = partial(_solve_linear_model, pricing, context.backend)
        search = model.solve_linearized(solve_linear_model, context.deadline)
        if pricing.blocks.columns and search.policy is not None:
            context.add_notes(_describe_queries(model, pricing, search.result))
        return search

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        pricing = self._get_pricing_problem(model)
        if self._shortage_error is not None:
            raise self._shortage_error
        return _build_full_program(model.program, pricing, not model.randomize)


def _describe_queries(
    model: CompiledModel, pricing: RankingPricingProblem, result: SolveResult
) -> list[Note]:
    """Return a note on a rule with offsets per query, or on the queries that force a relaxation."""
    if model.is_final:
        return [_PER_QUERY_NOTE]
    is_relaxation = model.randomize and model.objective is None and result.objective < 0
    if not is_relaxation or any(form.scope.conditions for form in model.linear_forms):
        return []
    names = [pricing.blocks.keys[block][0] for block in pricing.find_binding_blocks()]
    subject = "query that is" if len(names) == 1 else "queries that are"
    text = f"The {subject} furthest from the limit: {format_list(names)}."
    return [Note("limiting_queries", text)]


def _build_full_program(
    program: Program, pricing: RankingPricingProblem, is_integer: bool
) -> Program:
    program, (first, last) = program.copy(), get_full_ranges(pricing)
    hint = "Use the default solver, fewer queries or a lower position_count."
    size = int((last + 1).sum())
    require_at_most(MAX_EXPORTED_POSITIONS, size, "pairs of a row and a position", hint)
    add_assignment_variables(program, pricing, first, last, is_integer)
    return program


def _solve_linear_model(
    pricing: RankingPricingProblem, backend: Backend, model: CompiledModel
) -> SearchResult:
    pricing.prepare_model(model)
    if not model.randomize:
        return SingleOrderSearch(model.program, pricing, backend).find_rule()
    scaled = model.program.scale_program()
    mixture = solve_order_mixture(scaled, pricing, backend.deadline)
    result = scaled.unscale_result(mixture.result)
    if mixture.weights is None:
        return SearchResult(result)
    if backend.uses_pyomo:  # a matrix is no rule, so the other solver supplies only the bound
        full = backend.solve_program(_build_full_program(model.program, pricing, False))
        result = replace(result, bound=full.bound) if full.status is Status.OPTIMAL else result
    return SearchResult(result, pricing.build_rule(mixture.columns, mixture.weights))
