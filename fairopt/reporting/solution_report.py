"""The HTML report of a solution."""

from collections.abc import Mapping

import pandas as pd

from fairopt._util.formatting import format_number
from fairopt._util.messages import Note
from fairopt.reporting import descriptions, html
from fairopt.reporting.explanation import Explainer
from fairopt.reporting.presenter import create_presenter
from fairopt.reporting.solution_summary import (
    describe_dependencies,
    format_requirement_names,
    format_rounded,
    truncate_lines,
)
from fairopt.reporting.solution_view import SolutionView
from fairopt.spec.measures import Measure, Welfare

_MAX_RULE_LINES = 200
_EXPECTATION_LIMITATION = (
    "Where chance decides, a requirement holds on average unless it says 'in every draw'. The "
    "result of one draw can be less even."
)


def build_solution_report(
    solution: SolutionView,
    source: str | None,
    seed: int | None,
    explainers: Mapping[str, Explainer],
) -> html.HtmlReport:
    """Build the report. `source` names the input data, and `seed` adds a draw of a lottery.

    Each of `explainers` adds a section under its key.
    """
    spec, rule = solution.spec, solution.rule
    presenter = create_presenter(spec.decision)
    size = f"{presenter.describe_size(solution)}{html.describe_source(source)}."
    labels = {name: descriptions.label_requirement(name, r) for name, r in spec.require.items()}
    glossary = descriptions.build_glossary(spec.require)
    limitations = list(presenter.limitations)
    if solution.coin_share > 0:
        limitations.append(_EXPECTATION_LIMITATION)
    sections: dict[str, list[html.Block]] = {
        html.EXAMINED: [
            f"{presenter.describe_decision()} {size}",
            descriptions.describe_objective(spec),
            describe_dependencies(solution.depends_on),
        ],
        "Requirements": [glossary, *_build_requirement_blocks(solution, labels)],
        html.FIGURES: presenter.build_result_blocks(solution, seed),
        **{heading: explainer.build_blocks() for heading, explainer in explainers.items()},
        "The rule": [truncate_lines(rule.describe_lines(), _MAX_RULE_LINES) if rule else None],
        html.NOTES: [list(solution.notes)],
        html.LIMITS: [limitations],
    }
    return html.HtmlReport(f"{presenter.title} report", _describe_finding(solution), sections)


def _describe_finding(solution: SolutionView) -> str:
    spec, bound = solution.spec, solution.bound
    noun = "rule" if solution.rule else "answer"
    if any(isinstance(n, Note) and n.code == "violated_after_rounding" for n in solution.notes):
        clause = ", before its payments are rounded to cents, meets every requirement below and"
    else:
        clause = " meets every requirement below, and" if spec.require else ""
    objective = ", then ".join(
        f"{format_number(value)} for {_describe_objective_value(measure)}"
        for measure, value in zip(spec.objectives, solution.objectives, strict=True)
    )
    sentences = [f"On these data, the {noun}{clause} attains {objective}."]
    if solution.status == "optimal":
        sentences.append(f"It is proved that no such {noun} does better.")
    else:
        suffix = "" if bound is None else f", but none is better than {format_number(bound)}"
        sentences.append(f"It is not proved to be the best{suffix}.")
    if solution.assured_objective is not None:
        sentences.append(
            "On new people from the same population, at the confidence that was asked for, it "
            f"attains {format_number(solution.assured_objective)} or better."
        )
    elif solution.rule:
        sentences.append(f"On new {spec.decision.sample_noun} the figures will differ.")
    return " ".join(sentences)


def _describe_objective_value(objective: Measure) -> str:
    is_welfare = isinstance(objective, Welfare)
    return "the aim stated below" if is_welfare else descriptions.describe_measure(objective)


def _build_requirement_blocks(
    solution: SolutionView, labels: Mapping[str, str]
) -> list[html.Block]:
    table = solution.requirements.rename(index=labels)
    if table.empty:
        return []
    senses = table["sense"].map({"<=": "at most ", ">=": "at least "})
    cells = pd.DataFrame({"measured": table["value"].map(format_rounded)})
    cells["limit"] = senses + table["limit"].map(format_number)
    cells["met"] = table["holds"].map({True: "yes", False: "no"})
    cells.loc[table["holds"] & table["on_average"], "met"] = "only on average"
    legend = "Each requirement is measured where it has the least room."
    if not solution.rule:
        legend += " In a lottery that is its average, or its worst draw if it must hold in each."
    if "drift" in table:
        heading = f"new {solution.spec.decision.sample_noun}"
        cells[f"on {heading}"] = [f"± {format_rounded(drift, 2)}" for drift in table["drift"]]
        legend += f" 'On {heading}' is an approximate 95% margin for how far that figure may move."
    if table["price"].notna().any():
        cells["price"] = [format_rounded(price, 3) for price in table["price"]]
        legend += " The price is how much the aim would gain per unit by which the limit is eased."
    cells.index = pd.Index(format_requirement_names(table), name=table.index.name)
    return [html.TableBlock("Each requirement, as measured", cells), legend]
