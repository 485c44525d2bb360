"""Compare the competition of independently optimized tasks with their joint optimum."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.arrays import Floats
from fairopt._util.formatting import format_list
from fairopt.analysis.composition.offer_probabilities import PerTask
from fairopt.analysis.composition.operators import Priority, compete
from fairopt.api.evaluation import evaluate_measure
from fairopt.api.solve import require_spec
from fairopt.compiler.evaluation import RuleEvaluator
from fairopt.compiler.linear_form import GroupedLinearForm
from fairopt.compiler.problem import Problem
from fairopt.data.dataframe_adapters import Frame
from fairopt.decisions.single_slot.decision import SingleSlot
from fairopt.engine.binding import bind_spec, create_backend
from fairopt.engine.infeasibility import find_minimal_conflict
from fairopt.engine.optimization import solve_and_verify
from fairopt.errors import SpecError, TimeLimit
from fairopt.rules.probabilities import ActionProbabilities
from fairopt.solvers.affine import Affine
from fairopt.spec.constraints import AllOf, Requirement
from fairopt.spec.decision import BindOptions
from fairopt.spec.requirements import Parity
from fairopt.spec.spec import Spec
from fairopt.spec.standard_measures import total_value


def compare_composition(
    spec: Spec,
    data: Frame,
    *,
    priority: Priority | None = None,
    weights: PerTask | None = None,
    count: str | None = None,
    weight: str | None = None,
    time_limit: float | None = None,
    solver: str | None = None,
) -> pd.DataFrame:
    """Compare each task's own optimum, their naive competition, and the joint optimum.

    Alone, a task maximizes its own value under the requirements that involve only that task. The
    resulting rules then compete as in `compete`.

    Parameters
    ----------
    spec : Spec
        A spec whose decision is a `SingleSlot`.
    data : DataFrame
        The rows.
    priority, weights : optional
        As in `compete`. By default the task with the highest value wins.
    count, weight, solver : str, optional
        As in `solve`.
    time_limit : float, optional
        Seconds for each solve.

    Returns
    -------
    DataFrame
        The rows "<task> alone", "naive" and "joint". The columns are `objective`, each task's
        value, each requirement's value, `holds`, `status` and `note`.

    Raises
    ------
    SpecError
        If the decision is not a `SingleSlot`, or a requirement has the name of another column.
    Infeasible
        If one task's own requirements conflict.

    Examples
    --------
    >>> data = pd.DataFrame({"sex": ["f", "m"], "job": [1, 1], "shop": [2, 0]})
    >>> slot = fo.SingleSlot({"job": "job", "shop": "shop"}, uses=["sex"])
    >>> require = {"gap": fo.parity(fo.rate("job"), by="sex")}
    >>> spec = fo.Spec(slot, maximize=fo.total_value, require=require)
    >>> table = fo.compare_composition(spec, data)
    >>> table.loc[["naive", "joint"], ["objective", "gap"]].round(6)
            objective  gap
    system
    naive         3.0  1.0
    joint         2.0  0.0
    """
    require_spec(spec)
    if not isinstance(spec.decision, SingleSlot):
        raise SpecError("compare_composition needs tasks. Pass a spec of a fo.SingleSlot.")
    tasks = list(spec.decision.values)
    columns = [
        "objective",
        *map(_get_value_column, tasks),
        *spec.require,
        "holds",
        "status",
        "note",
    ]
    if reserved := [name for name in spec.require if columns.count(name) > 1]:
        raise SpecError(
            f"the comparison itself uses the name {format_list(reserved)}. Choose another."
        )
    options = BindOptions(count=count, weight=weight)
    problem, context = bind_spec(spec, data, create_backend(time_limit, solver), options)
    frame = problem.dataset.frame
    if priority is None and weights is None:
        priority = spec.decision.values
    # Validate priority and weights before any solve.
    compete(dict.fromkeys(tasks, 0.0), frame, priority=priority, weights=weights)

    rows, offers = {}, {}
    for action, (task, task_requirements) in enumerate(
        _split_requirements_by_task(spec, problem).items()
    ):
        task_spec = Spec(
            spec.decision,
            maximize=total_value.of([task]),
            require=task_requirements,
            randomize=spec.randomize,
        )
        context = replace(context, backend=create_backend(time_limit, solver))
        verified = solve_and_verify(task_spec, problem, context)
        if verified is None:
            raise find_minimal_conflict(task_spec, problem, context)
        probabilities = _restrict_to_action(action, verified.evaluator.probabilities)
        offers[task] = pd.Series(
            probabilities.distributions[:, action].take(probabilities.codes), frame.index
        )
        rows[f"{task} alone"] = _build_result_row(
            spec, RuleEvaluator(problem, probabilities), task_requirements, verified.status
        )

    naive = compete(offers, frame, priority=priority, weights=weights).to_numpy()
    rows["naive"] = _build_result_row(
        spec, RuleEvaluator(problem, ActionProbabilities.from_rows(naive)), spec.require, "composed"
    )
    context = replace(context, backend=create_backend(time_limit, solver))
    try:
        if verified := solve_and_verify(spec, problem, context):
            rows["joint"] = _build_result_row(
                spec, verified.evaluator, spec.require, verified.status
            )
        else:
            conflict = find_minimal_conflict(spec, problem, context).message.collapse_whitespace()
            rows["joint"] = {"holds": False, "status": "infeasible", "note": str(conflict)}
    except TimeLimit as error:
        rows["joint"] = {"holds": False, "status": "time limit", "note": str(error)}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="system"), columns)


def _get_value_column(task: object) -> str:
    return f"value of {task}"


def _restrict_to_action(action: int, probabilities: ActionProbabilities) -> ActionProbabilities:
    """Move the probability of every action except `action` to the empty slot."""
    distributions = np.zeros_like(probabilities.distributions)
    distributions[:, action] = probabilities.distributions[:, action]
    distributions[:, -1] = 1 - distributions[:, action]
    return ActionProbabilities(probabilities.codes, distributions)


def _build_result_row(
    spec: Spec, evaluator: RuleEvaluator, require: Mapping[str, Requirement], status: str
) -> dict[str, Any]:
    evaluations = {
        name: evaluator.evaluate_requirement(requirement) for name, requirement in require.items()
    }
    violated = [name for name, evaluation in evaluations.items() if not evaluation.holds]
    tasks = evaluator.problem.action_space.one_vs_rest
    return {
        "objective": evaluate_measure(evaluator, spec.objective),
        **{
            _get_value_column(task): evaluate_measure(evaluator, total_value.of([task]))
            for task in tasks
        },
        **{name: evaluation.value for name, evaluation in evaluations.items()},
        "holds": not violated,
        "status": status,
        "note": f"Breaks {format_list(violated)}." if violated else "",
    }


class TaskDependencyVisitor(RuleEvaluator):
    """Finds the tasks in a clause: those whose coefficients differ from the empty slot's."""

    def __init__(self, problem: Problem) -> None:
        empty_slot = np.eye(len(problem.action_space.actions))[-1:]
        super().__init__(
            problem,
            ActionProbabilities(np.zeros(problem.dataset.row_count, dtype=np.intp), empty_slot),
        )
        self._actions: set[int] = set()

    def visit_linear_form(self, form: GroupedLinearForm) -> tuple[Affine, Floats]:
        for coefficients in form.terms.values():
            self._actions.update(np.flatnonzero(coefficients[0] != coefficients[0, -1]).tolist())
        return super().visit_linear_form(form)

    def find_owning_tasks(self, clause: Requirement) -> dict[Any, Requirement]:
        """Return each task that can satisfy its part of `clause` alone, with that part."""
        self._actions.clear()
        tasks, evaluations = self.problem.action_space.one_vs_rest, self.evaluate_clauses(clause)
        if isinstance(clause, Parity) and len(evaluations) > 1:  # one parity per task
            return {task: replace(clause, measure=clause.measure.of([task])) for task in tasks}
        return {tasks[self._actions.pop()]: clause} if len(self._actions) == 1 else {}


def _split_requirements_by_task(spec: Spec, problem: Problem) -> dict[Any, dict[str, Requirement]]:
    visitor = TaskDependencyVisitor(problem)
    task_requirements: dict[Any, dict[str, Requirement]] = {
        task: {} for task in problem.action_space.one_vs_rest
    }
    for name, requirement in spec.require.items():
        clause_owners = [visitor.find_owning_tasks(clause) for clause in requirement.clauses]
        for task, require in task_requirements.items():
            if clauses := tuple(owners[task] for owners in clause_owners if task in owners):
                require[name] = AllOf(name, clauses)
    return task_requirements
