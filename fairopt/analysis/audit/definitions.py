"""The fairness definitions that an audit reports, each as the measures that it compares."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from fairopt._util.formatting import format_list
from fairopt._util.messages import Parameter, Text
from fairopt.errors import SpecError
from fairopt.spec import calibration, group_fairness, standard_measures
from fairopt.spec.atoms import ActionSelector, LinearStatistic, Term
from fairopt.spec.measures import Measure
from fairopt.spec.requirements import Parity, Requirement
from fairopt.spec.spec import Requirements, normalize_requirements

# These three definitions are not parities of a measure, and have their own estimators.
TEST_FAIRNESS = "test fairness"
CALIBRATION = "calibration"
MUTUAL_INFORMATION = "mutual information"

CONDITIONAL_SELECTION_RATE, BINNED_LABEL_RATE = "selection in strata", "labels in bands"

_STANDARD_PARITIES = (
    group_fairness.demographic_parity,
    group_fairness.conditional_parity,
    group_fairness.equal_opportunity,
    group_fairness.predictive_equality,
    group_fairness.equalized_odds,
    group_fairness.accuracy_parity,
    group_fairness.predictive_parity,
    group_fairness.conditional_use_accuracy_equality,
    group_fairness.treatment_equality,
    group_fairness.mean_parity,
    calibration.positive_class_balance,
    calibration.negative_class_balance,
)
_STANDARD_RATES = (
    standard_measures.selection_rate,
    standard_measures.true_positive_rate,
    standard_measures.false_positive_rate,
    standard_measures.false_negative_rate,
    standard_measures.precision,
    standard_measures.negative_predictive_value,
    standard_measures.accuracy,
    standard_measures.error_ratio,
    LinearStatistic("base_rate", (Term(ActionSelector.ANY, ActionSelector.POSITIVE),)),
    standard_measures.mean_output,
    standard_measures.positive_class_score,
    standard_measures.negative_class_score,
)
_HEADINGS = {"error_ratio": "FN / FP", "mean_output": "mean score"}


@dataclass(frozen=True, eq=False)
class AuditedMeasure:
    """A measure to estimate for each group, within the strata of the columns `given`."""

    measure: Measure
    given: tuple[str, ...] = ()


class DefinitionSet:
    """The standard definitions and those of the user, over one table of named measures.

    Definitions that compare the same measure share its name, so it counts as one test.

    Attributes
    ----------
    measures : dict
        Each `AuditedMeasure` by name, in the order of the columns of `Audit.rates`.
    standard, custom : dict
        The names of the measures that each definition compares.
    tolerances : list
        (definition, measure name, `within`) for each of the user's parities that allows a gap.
    """

    def __init__(
        self, by: tuple[str, ...], given: tuple[str, ...], custom: Requirements | None = None
    ) -> None:
        self.measures = {str(measure): AuditedMeasure(measure) for measure in _STANDARD_RATES}
        if given:
            conditional_rate = AuditedMeasure(standard_measures.selection_rate, given)
            self.measures[CONDITIONAL_SELECTION_RATE] = conditional_rate
        self.standard: dict[str, list[str]] = {}
        self.custom: dict[str, list[str]] = {}
        self.tolerances: list[tuple[str, str, float]] = []
        for create_definition in _STANDARD_PARITIES:
            is_conditional = create_definition is group_fairness.conditional_parity
            if given or not is_conditional:
                name = create_definition.__name__.replace("_", " ")
                requirement = create_definition(by, given=given if is_conditional else ())
                self.standard[name] = self._add_definition(name, requirement, by)
        self.standard[TEST_FAIRNESS] = [BINNED_LABEL_RATE]
        for name, requirement in normalize_requirements(() if custom is None else custom).items():
            if name in (*self.standard, CALIBRATION, MUTUAL_INFORMATION):
                raise create_definition_error(name, "the audit reserves that name. Rename it.")
            self.custom[name] = self._add_definition(name, requirement, by)

    def get_required_columns(self) -> tuple[str, ...]:
        """Return the columns that the measures stratify or filter by."""
        return tuple(
            column
            for each in self.measures.values()
            for column in (*each.given, *each.measure.get_group_columns())
        )

    def select_definitions(self, has_measure: Callable[[str], bool]) -> dict[str, list[str]]:
        """Return the definitions all of whose measures were estimated."""
        items = (self.standard | self.custom).items()
        return {name: measures for name, measures in items if all(map(has_measure, measures))}

    def _add_definition(
        self, name: str, requirement: Requirement, by: tuple[str, ...]
    ) -> list[str]:
        measure_names = []
        for clause in requirement.clauses:
            parity = _validate_clause(name, clause, by)
            measure_names.append(self._add_measure(parity.measure, parity.given))
            if parity.within:
                self.tolerances.append((name, measure_names[-1], parity.within))
        return list(dict.fromkeys(measure_names))

    def _add_measure(self, measure: Measure, given: tuple[str, ...]) -> str:
        for name, each in self.measures.items():
            if each.measure is measure and each.given == given:
                return name
        reserved = ("group", "people", CALIBRATION, CONDITIONAL_SELECTION_RATE, BINNED_LABEL_RATE)
        name = f"{measure} given {' and '.join(given)}" if given else str(measure)
        name = _make_unique_name(name, [*reserved, *self.measures])
        self.measures[name] = AuditedMeasure(measure, given)
        return name


def format_measure_name(name: str) -> str:
    """Write an identifier as words. Any other `name` may quote the user's columns and values."""
    return name.replace("_", " ") if name.isidentifier() else name


def format_measure_heading(name: str) -> str:
    """Return the column heading under which the measure `name` is printed."""
    return _HEADINGS.get(name, format_measure_name(name))


def create_definition_error(name: str, reason: Text | SpecError) -> SpecError:
    return SpecError(t"cannot audit {name!r} in {Parameter('definitions')}: {reason}")


def _make_unique_name(name: str, existing_names: Collection[str]) -> str:
    """Append a number to `name` if its heading would duplicate another."""
    headings = set(map(format_measure_heading, existing_names))
    candidate, copy_count = name, 1
    while format_measure_heading(candidate) in headings:
        copy_count += 1
        candidate = f"{name} ({copy_count})"
    return candidate


def _validate_clause(name: str, clause: Requirement, by: tuple[str, ...]) -> Parity:
    reason: Text
    if not isinstance(clause, Parity):
        reason = (
            f"{clause} is not a parity of one measure. Use fo.parity(measure, by), or check the "
            "requirement with fo.check."
        )
    elif set(clause.by) != set(by):
        reason = (
            t"it compares groups by {format_list(clause.by)}, but the audit's {Parameter('by')} "
            t"is {format_list(by)}. Use the same columns in both."
        )
    elif clause.ratio is not None or clause.against != "each_other":
        option = "against=" if clause.ratio is None else "ratio="
        reason = (
            f"an audit estimates the largest difference between two groups, which {option} does "
            f"not compare. Omit {option}, or check the requirement with fo.check."
        )
    else:
        return clause
    raise create_definition_error(name, reason)
