"""Each agent's value of every bundle, proportional share and satisfied notions in a division."""

from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_amount, format_label
from fairopt._util.money import format_payment
from fairopt.decisions.division.problem import DivisionProblem
from fairopt.reporting import explanation
from fairopt.reporting.html import Block, TableBlock
from fairopt.reporting.outcomes import format_bundle
from fairopt.rules.lottery import Lottery
from fairopt.spec.spec import Spec

_CENT = 0.01 + 1e-9  # rounding the payments can create this much envy
_MAX_MAXIMIN_VALUES = 500


class DivisionExplainer:
    """Explains `lottery`. Arrays have the agents in the order of the input."""

    def __init__(self, spec: Spec, problem: DivisionProblem, lottery: Lottery) -> None:
        instance, order = problem.instance, problem.dataset.pattern_codes
        self._lottery, self._shares = lottery, lottery.to_frame()
        self._is_lottery, self._values = len(lottery.weights) > 1, instance.values[order]
        self._fair_shares = explanation.compute_fair_shares(problem, lottery)[order]
        self._basis, self._remarks = " on average" * self._is_lottery, []
        names, tolerance = ["proportional", "envy-free"], 0.0
        if instance.parameters.has_payments:
            self._basis, tolerance = " after payments", _CENT
            self._remarks.append("The notions are evaluated to the cent.")
        else:
            nodes = (node for measure in spec.measures for node in measure.iterate_nodes())
            is_cached = any(str(node) == "maximin shortfall" for node in nodes)
            has_maximin = is_cached or instance.values.size <= _MAX_MAXIMIN_VALUES
            names += ["EF1", "EFX", *["maximin share"] * has_maximin]
        if np.ptp(instance.entitlement) > 0:
            self._remarks.append("The fair share and the notions are weighted by the entitlements.")
        self._notions = explanation.list_notions(names)
        verdicts = explanation.evaluate_notions(problem, lottery, self._notions, tolerance)
        self._verdicts = {name: holds[order] for name, holds in verdicts.items()}

    def explain_agent(self, agent: Any) -> explanation.AllocationExplanation:
        labels, payments = self._lottery.labels, self._lottery.payments
        index = explanation.find_agent_index(labels, agent)
        values = pd.Series(self._lottery.shares @ self._values[index], labels, name="value")
        shares, fair_share = self._shares.iloc[index], float(self._fair_shares[index])
        bundle = format_bundle(shares[shares > 0].to_dict(), 4) or "nothing"
        if payments is not None:
            payment = payments.iloc[index]
            bundle += f" and {'receives' if payment < 0 else 'pays'} {format_payment(abs(payment))}"
        verdicts = {name: bool(holds[index]) for name, holds in self._verdicts.items()}
        lines = [
            f"{format_label(agent)} gets{' on average' * self._is_lottery} {bundle}.",
            *explanation.describe_bundle_values(values, index, fair_share, self._basis),
            *explanation.describe_notions(verdicts, self._notions, self._is_lottery),
            *self._remarks,
        ]
        return explanation.AllocationExplanation(
            agent, lines, shares[shares > 0], values, fair_share, verdicts
        )

    def build_blocks(self) -> list[Block]:
        labels, shares = self._lottery.labels, self._lottery.shares
        own_values = (self._values * shares).sum(axis=1)
        values = pd.DataFrame({"own bundle": own_values, "fair share": self._fair_shares}, labels)
        verdicts = explanation.tabulate_notions(
            self._verdicts, self._notions, self._is_lottery, labels
        )
        caption = f"Each agent's value{self._basis}, and the notions that hold for them"
        blocks: list[Block] = [
            TableBlock(caption, pd.concat([values.map(format_amount), verdicts], axis=1))
        ]
        if len(labels) <= explanation.MAX_GRID_AGENTS:
            grid = self._values @ shares.T
            blocks.append(explanation.build_value_grid(grid, labels, self._basis))
        return [*blocks, *self._remarks]
