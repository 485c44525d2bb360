"""The `RuleFamily` protocol, its optional abilities, and the state of one solve."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from scipy import sparse

from fairopt._util.arrays import Floats, Ints
from fairopt.compiler.compiled_model import CompiledModel, SearchResult
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.data.dataset import Dataset, Grouping
from fairopt.errors import Infeasible
from fairopt.rules.lottery import Lottery
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.rules.rule import Rule
from fairopt.solvers.affine import Affine
from fairopt.solvers.backend import Backend
from fairopt.solvers.deadline import Deadline
from fairopt.solvers.program import NamedRange, Program, SolveResult
from fairopt.spec.constraints import Requirement
from fairopt.spec.measures import Measure
from fairopt.spec.spec import Spec

type MarginFunction = Callable[[GroupedLinearForm], Floats]
"""Maps a linear form to its margin of error in each group."""


class RuleFamily(Protocol):
    """A feasible set of policies on one dataset, and the algorithm that optimizes over it."""

    def solve_model(self, model: CompiledModel, context: SolveContext) -> SearchResult:
        """Return the best policy for `model`, with a dual bound."""

    def build_compact_formulation(self, model: CompiledModel) -> Program:
        """Return `model.program` with the variables and rows that describe the whole family."""


@dataclass(frozen=True, eq=False)
class SolveContext:
    """The state that the programs of one solve share. Copies by `replace` share its collections.

    Attributes
    ----------
    notes
        Remarks for the user, without repeats.
    scaling
        The unit of a form's variables, where `form.scale` has proved too coarse.
    lazy_constraints
        For each lazy requirement, the constraints that have been generated so far.
    margin
        The margins of error, if the spec refers to them.
    returns_policy
        False if only the figures are used, as in a comparison.
    """

    family: RuleFamily
    backend: Backend
    notes: list[str] = field(default_factory=list)
    scaling: dict[GroupedLinearForm, Floats] = field(default_factory=dict)
    lazy_constraints: dict[object, Any] = field(default_factory=dict)
    margin: MarginFunction | None = None
    returns_policy: bool = True

    @property
    def deadline(self) -> Deadline:
        return self.backend.deadline

    def add_notes(self, notes: Iterable[str]) -> None:
        self.notes.extend(note for note in notes if note not in self.notes)


@runtime_checkable
class ExplicitVariables(Protocol):
    """A family with few enough variables that linear forms are written in them directly."""

    def create_program(self) -> Program:
        """Return a program that has the family's variables."""

    def express_linear_form(self, form: GroupedLinearForm) -> Affine: ...


@runtime_checkable
class DirectSolving(Protocol):
    """A family that solves some specs without compiling them. It returns None for the others."""

    def solve_spec(self, spec: Spec, context: SolveContext) -> SearchResult | None: ...

    def maximize_total(
        self, spec: Spec, context: SolveContext, baseline: Rule | Lottery | None
    ) -> SearchResult | None:
        """Maximize the total under `spec`, without lowering the objective or a utility."""


@runtime_checkable
class RequirementRestriction(Protocol):
    """A family whose requirements have exact limits that are slow to compute."""

    def restrict_requirements(self) -> AbstractContextManager[None]:
        """In the block, compile limits that are fast to compute and at least as strict."""


@runtime_checkable
class Presolving(Protocol):
    """A family with explicit variables, some of which the requirements can determine."""

    def presolve_requirements(
        self, objective: Measure, requirements: Mapping[str, Requirement], backend: Backend
    ) -> tuple[Program, Mapping[str, Requirement]] | None:
        """Return a restricted program that contains an optimum, and the requirements to add."""


@runtime_checkable
class RowProbabilities(Protocol):
    """A family with explicit variables that can constrain pairs of rows."""

    def express_probability(self, action_mask: Floats, rows: Ints) -> Affine:
        """Return the probability that each of `rows` gets an action in `action_mask`."""


@runtime_checkable
class ParametricSolving(Protocol):
    def create_parametric_solver(
        self, model: CompiledModel, row: NamedRange, context: SolveContext
    ) -> Callable[[float], SolveResult]:
        """Return a warm-started function that solves `model` with `row` fixed at a value."""


@runtime_checkable
class ApproximateSolving(Protocol):
    def approximate_last_model(self, deadline: Deadline) -> SearchResult | None:
        """Return a policy near the relaxed optimum of a search that timed out, and a dual bound.

        The policy may violate requirements on expected values, so the caller must verify it.
        """


@runtime_checkable
class DrawAmounts(Protocol):
    def get_draw_amounts(self, lottery: Lottery) -> sparse.csr_array:
        """Return the values of the program's first variables in each draw, a row per draw."""


@runtime_checkable
class StructuralLimits(Protocol):
    def find_structural_infeasibility(self, backend: Backend) -> Infeasible | None:
        """Return the reason why the family is empty even without requirements, if it is."""


@runtime_checkable
class AggregatedEvaluation(Protocol):
    def aggregate_probabilities(self, policy: Rule | Lottery) -> ActionProbabilities | None:
        """Return the probabilities of `policy` from the search's sums, if that is faster."""


@runtime_checkable
class ThresholdCells(Protocol):
    """A family of thresholds on one score, for which a uniform error bound exists."""

    def get_cells(self) -> Grouping:
        """Return the groups that have thresholds of their own."""


@runtime_checkable
class ModelFitting(Protocol):
    """A family that fits models on training rows, and chooses among them on the holdout."""

    def freeze_models(self, bandwidth: float = 0.0) -> RuleFamily:
        """Return the family of the models fitted so far, with thresholds smoothed by `bandwidth`.

        That is the half-width of a window, in log-odds of the share of rows selected.
        """

    def bind_replicate(self, dataset: Dataset, rows: Ints) -> RuleFamily:
        """Return that family on `dataset`, which is `rows` of the holdout with other weights."""


@runtime_checkable
class TieReporting(Protocol):
    def describe_ties(self, policy: Rule | Lottery, randomize: bool) -> list[str]:
        """Return notes on the ties that `policy` breaks between interchangeable rows."""


@runtime_checkable
class PaymentRounding(Protocol):
    def generate_rounded_policies(self, policy: Rule | Lottery) -> Iterable[Rule | Lottery]:
        """Yield versions of `policy` with payments in cents, the nearest first."""

    def describe_rounding(self, exact: Rule | Lottery, rounded: Rule | Lottery | None) -> list[str]:
        """Return notes on how `rounded` differs from `exact`; None means that none exists."""


@dataclass(frozen=True, eq=False)
class BinningErrorBound:
    """Thresholds inside bins may improve `policy` by `gain`, near the bins that start at `lows`."""

    policy: Rule | Lottery
    gain: float
    lows: Floats


@runtime_checkable
class BinnedScores(Protocol):
    """A family that is searched on a histogram of the scores."""

    def get_binning_errors(self) -> Sequence[BinningErrorBound]:
        """Return a bound for each final solve so far."""
