"""Checks a rule's own requirements on new rows, against the baseline recorded by its solve."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fairopt._util.messages import Note, Parameter
from fairopt.api.baseline import Baseline
from fairopt.api.current_decisions import encode_current_decisions
from fairopt.api.evaluation import build_requirements_table, evaluate_leniently
from fairopt.api.new_rows import bind_new_rows
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.missing_values import describe_missing_values
from fairopt.compiler.problem import get_input_dataset
from fairopt.data.dataframe_adapters import COLLECT_HINT, Frame, is_lazy
from fairopt.data.dataset import BIN_LOW, SAMPLE_COUNT, Dataset
from fairopt.engine.verification import VerifiedResult
from fairopt.errors import DataError, SpecError
from fairopt.reporting.column_profiles import ColumnSample, tabulate_shifts
from fairopt.reporting.descriptions import describe_requirement, label_requirement
from fairopt.rules.rule import Rule
from fairopt.spec.decision import BindOptions
from fairopt.spec.required_columns import collect_required_columns
from fairopt.spec.serialization import encode_spec_value
from fairopt.spec.spec import Spec
lazy from fairopt.api.spec_records import decode_spec_value
lazy from fairopt.engine.generalization.violation_tests import run_violation_tests
lazy from fairopt.reporting.monitoring_report import MonitoringContext, RequirementChecks
lazy from fairopt.rules.serialization.records import decode_nested_record, encode_nested_record


class RuleMonitor:
    """Implements `Rule.check_requirements`. The baseline is built on first use."""

    def __init__(self, create_baseline: Callable[[], Baseline]) -> None:
        self._create_baseline = create_baseline

    @staticmethod
    def from_solve(spec: Spec, verified: VerifiedResult) -> RuleMonitor:
        assert isinstance(verified.policy, Rule)
        dataset = get_input_dataset(verified.evaluator.problem)
        notes = verified.context.notes
        baseline = Baseline(
            spec,
            None if dataset.count == SAMPLE_COUNT else dataset.count,
            dataset.weight,
            dataset.allow_missing,
            float(dataset.sample_counts.sum()),
            float(verified.evaluator.dataset.sample_counts.sum()),
            any(isinstance(note, Note) and note.code == "guarantee" for note in notes),
            {name: each.value for name, each in verified.evaluations.items()},
            {},
        )
        sample = _sample_columns(spec, verified.policy, dataset, BIN_LOW not in dataset.frame)
        return RuleMonitor(lambda: replace(baseline, profiles=sample.compute_profiles()))

    @staticmethod
    def from_record(record: Any) -> RuleMonitor:
        return RuleMonitor(partial(_decode_baseline, record))

    @cached_property
    def baseline(self) -> Baseline:
        return self._create_baseline()

    def __getstate__(self) -> dict[str, Any]:
        return {"baseline": self.baseline}  # without the sampled rows

    def encode_record(self) -> Any:
        """Return the baseline as JSON data, or None if the spec holds a function or object."""
        record = encode_spec_value(self.baseline)
        decision = record["spec"]["decision"]
        if isinstance(decision, dict) and decision.get("learner") is not None:
            decision["learner"] = type(decision["learner"]).__name__  # the rule has the models
        try:
            return encode_nested_record(record)
        except SpecError:
            return None

    def check_requirements(
        self,
        rule: Rule,
        data: Frame,
        options: BindOptions,
        current: str | None,
        selected: object,
    ) -> RequirementChecks:
        baseline, spec = self.baseline, self.baseline.spec
        if not is_lazy(data):
            data = rule.evaluate_frame(data)[0]  # spells the categories as the rule does
        elif current is not None:
            raise DataError(
                t"{Parameter('current')} needs each row, not a lazy table. {COLLECT_HINT}"
            )
        measures = [measure for each in spec.require.values() for measure in each.measures]
        defaults = BindOptions(
            count=baseline.count, weight=baseline.weight, allow_missing=baseline.allow_missing
        )
        problem = bind_new_rows(spec, rule, data, replace(options, measures=measures), defaults)
        dataset = problem.dataset
        people_count = float(dataset.sample_counts.sum())
        dataset.sampling_fraction = people_count / baseline.people_count
        evaluator = RuleEvaluator(problem, rule.compute_probabilities(dataset), strict=False)
        size_ratio = 0.0 if baseline.is_guaranteed else people_count / baseline.evaluated_count
        tests = run_violation_tests(spec.require, evaluator, size_ratio**0.5)
        table = build_requirements_table({n: each.evaluation for n, each in tests.items()}, ())
        table = table.drop(columns="on_average")
        for position, field in enumerate(("low", "high"), 1):
            table.insert(
                position, field, np.array([getattr(t, field) for t in tests.values()], float)
            )
        table["verdict"] = [each.verdict for each in tests.values()]
        table["when_solved"] = np.array([baseline.values[name] for name in tests], dtype=float)
        if current is not None:
            probabilities = encode_current_decisions(spec.decision, problem, current, selected)
            actual = RuleEvaluator(problem, probabilities, strict=False)
            table["current"] = [evaluate_leniently(actual, r).value for r in spec.require.values()]
        notes = describe_missing_values(dataset)
        notes += [
            Note("not_measured", f"{name!r} was not measured: {each.reason}")
            for name, each in tests.items()
            if each.reason
        ]
        notes += [
            Note("not_covered", f"{name!r} is undefined for {'; '.join(groups[:10])}.")
            for name, each in tests.items()
            if (groups := each.evaluation.not_covered)
        ]
        if people_count != baseline.people_count and any(
            form.population is None and form.scale.max() > 1 for form in evaluator.scales
        ):
            size = f"{baseline.people_count:,.0f} {spec.decision.row_noun}"
            notes.append(Note("scaled_totals", f"Totals are scaled to {size}, as in the solve."))
        has_numbers = not is_lazy(data) and any(
            p.mean is not None for p in baseline.profiles.values()
        )
        sample = _sample_columns(spec, rule, dataset, has_numbers)
        shifts = tabulate_shifts(baseline.profiles, sample.compute_profiles(baseline.profiles))
        meanings = {
            name: (label_requirement(name, each), describe_requirement(each))
            for name, each in spec.require.items()
        }
        checks = RequirementChecks(table)
        checks.context = MonitoringContext(
            people_count, meanings, shifts, notes, spec.decision.row_noun
        )
        return checks

    def list_optional_columns(self, rule: Rule) -> set[str | None]:
        """Return the columns of the solve that a batch may lack."""
        baseline, spec = self.baseline, self.baseline.spec
        needed = set(rule.required_columns.names)
        for each in spec.require.values():
            needed |= set(collect_required_columns(spec.decision, each.measures).names)
        needed -= {spec.decision.get_label()}
        read = collect_required_columns(spec.decision, spec.measures).names
        return {baseline.count, baseline.weight, *read} - needed


def _sample_columns(spec: Spec, rule: Rule, dataset: Dataset, has_numbers: bool) -> ColumnSample:
    # A column that was not read whole, such as a task's value, may be missing where it is unused.
    numbers = filter(dataset.has_column, rule.required_columns.numbers if has_numbers else ())
    categories = collect_required_columns(spec.decision, spec.measures).categories
    return ColumnSample(dataset, numbers, categories)


def _decode_baseline(record: Any) -> Baseline:
    try:
        baseline = decode_spec_value(decode_nested_record(record))
    except (KeyError, TypeError, ValueError) as error:
        baseline = error
    if not isinstance(baseline, Baseline):
        raise DataError("the rule's file has a damaged spec. Restore it, or solve and save again.")
    return baseline
