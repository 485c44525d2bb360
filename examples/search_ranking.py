"""A shop's search ranks its own items above its tenants', whose relevance it underestimates.

This finds what equal exposure costs, and applies the rule to new searches. The data are generated.
"""

import numpy as np
import pandas as pd

import fairopt as fo

LIST_SIZE = 20


def generate_searches(search_count: int, seed: int) -> pd.DataFrame:
    """Generate a row for each search and candidate item."""
    rng, row_count = np.random.default_rng(seed), search_count * LIST_SIZE
    is_tenant = rng.random(row_count) < 0.5
    return pd.DataFrame(
        {
            "search": np.repeat(np.arange(search_count), LIST_SIZE),
            "item": np.arange(row_count),
            "seller": np.where(is_tenant, "tenant", "own"),
            "relevance": rng.beta(np.where(is_tenant, 2, 3), 4),
        }
    )


ranking = fo.Ranking("relevance", query="search", position_count=10, uses="seller")
spec = fo.Spec(
    ranking,
    maximize=fo.ndcg,
    require={
        "equal exposure": fo.parity(fo.exposure, by="seller"),
        "tenants in every list": fo.PrefixQuota("seller", {"tenant": 0.25}, allow_shortage=True),
    },
)

if __name__ == "__main__":
    solution = fo.solve(spec, generate_searches(2000, seed=0))
    print(solution)

    new_searches = generate_searches(2000, seed=1)
    by_relevance = new_searches.groupby("search")["relevance"].rank(ascending=False)
    by_rule = solution.rule.rank_items(new_searches, seed=7, id="item")
    exposures = {
        name: fo.evaluate(fo.exposure.by("seller"), new_searches, positions, decision=ranking)
        for name, positions in {"by relevance": by_relevance, "by the rule": by_rule}.items()
    }
    print(f"\nExposure in new searches:\n{pd.DataFrame(exposures).round(3)}")
