"""Each person's selection probability, and the quotas that count them."""

from typing import Any

import numpy as np
import pandas as pd

from fairopt._util.formatting import format_amount, format_label, format_number
from fairopt.data.dataset import Dataset
from fairopt.reporting.explanation import AllocationExplanation, find_agent_index
from fairopt.reporting.html import Block, TableBlock
from fairopt.reporting.quotas import RowQuota, iterate_quotas
from fairopt.rules.lottery import Lottery
from fairopt.spec.spec import Spec

_MAX_PROFILES = 500


class SelectionExplainer:
    """Explains `lottery`, which is `policy` or one draw from it."""

    def __init__(self, spec: Spec, dataset: Dataset, policy: Lottery, lottery: Lottery) -> None:
        self._policy, self._lottery = policy, lottery
        self._quotas = list(iterate_quotas(spec, dataset))

    def explain_agent(self, agent: Any) -> AllocationExplanation:
        labels, chances = self._policy.labels, self._policy.shares[:, 1]
        row, name = find_agent_index(labels, agent, "person"), format_label(agent)
        lines = []
        if len(self._lottery.weights) == 1:
            lines.append(f"{name} is {'' if self._lottery.shares[row, 1] else 'not '}selected.")
        if len(self._policy.weights) > 1:
            lines.append(
                f"{name} has a chance of {format_number(chances[row], 4)} in the lottery. Equal "
                f"chances would be {format_number(chances.mean(), 4)}."
            )
        quotas = [
            self._describe_quota(q, q.row_groups[row])
            for q in self._quotas
            if q.row_groups[row] >= 0
        ]
        lines += ["Quotas that count them:" if quotas else "No quota counts them."]
        lines += [f"  {quota}" for quota in quotas]
        own_chance = pd.Series(chances[row], labels[[row]], name="chance")
        return AllocationExplanation(
            agent, lines, own_chance, fair_share=float(chances.mean()), quotas=quotas
        )

    def build_blocks(self) -> list[Block]:
        """Return the chances by combination of ungrouped quotas. The table names nobody."""
        quotas = [q for q in self._quotas if not q.groups.columns and q.row_groups.min() < 0]
        if not quotas or self._lottery is not self._policy:
            return []
        names = np.array([quota.name for quota in quotas], dtype=object)
        membership = np.column_stack([quota.row_groups >= 0 for quota in quotas])
        profiles, codes = np.unique(membership, axis=0, return_inverse=True)
        if len(profiles) > _MAX_PROFILES:
            return [f"People are in {len(profiles):,} combinations of quotas, too many to list."]
        chances = pd.Series(self._policy.shares[:, 1]).groupby(codes)
        cells = pd.DataFrame({"lowest chance": chances.min(), "highest chance": chances.max()})
        cells = cells.map(lambda chance: format_number(round(chance, 12), 4))
        cells.insert(0, "people", chances.size().map("{:,}".format))
        cells.index = pd.Index(["; ".join(dict.fromkeys(names[p])) or "no quota" for p in profiles])
        return [TableBlock("Chances, by the quotas that count a person", cells.iloc[::-1])]

    def _describe_quota(self, quota: RowQuota, group: int) -> str:
        total = quota.compute_totals(self._lottery.shares[:, 1])[group]
        scope = "" if quota.is_ex_post or len(self._policy.weights) == 1 else " on average"
        member_count = (quota.row_groups == group).sum()
        verb = "averages" if len(self._lottery.weights) > 1 else "has"
        return (
            f"{quota.describe_group(group)}: {quota.describe_limits(group)}{scope}; the selection "
            f"{verb} {format_amount(total)}, from {member_count:,} in the pool."
        )
