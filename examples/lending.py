"""The most profitable lending rule under a budget and the four-fifths rule.

Each loan has its own size, so what it earns or loses is a column. The command solves `spec` too:

fairopt solve examples/lending.py examples/loans.csv -o rule.json
"""

from pathlib import Path

import pandas as pd

import fairopt as fo

profit = fo.payoff(tp="interest", fp="write_off")
require = {
    "budget": fo.total("amount") <= 12_000_000,
    "four-fifths": fo.demographic_parity(by="region", ratio=0.8, favourable="yes"),
}
# Lending by group is unlawful in many places, so this rule reads only the score.
spec = fo.Spec(fo.Classification(score="score", label="repaid"), maximize=profit, require=require)

if __name__ == "__main__":
    training = pd.read_csv(Path(__file__).with_name("loans.csv"))
    solution = fo.solve(spec, training)
    print(solution)

    aware = fo.Classification(score="score", label="repaid", uses=["region"])
    by_region = fo.solve(fo.Spec(aware, maximize=profit, require=require), training)
    print(f"\nProfit per applicant: {solution.objective:.0f} from the score alone,", end=" ")
    print(f"{by_region.objective:.0f} if the rule may read the region.")

    # On new people the requirements hold only up to sampling error.
    held_out = pd.read_csv(Path(__file__).with_name("later_loans.csv"))
    print("\nOn later applicants:")
    print(solution.check(held_out))
    approved = solution.rule.decide(held_out, seed=7, id="id") == "yes"
    print(approved.groupby(held_out["region"]).mean().round(3).to_string())
