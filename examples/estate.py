"""Three heirs divide an estate: once deterministically, and once by a lottery that nobody envies.

Each heir says what each thing is worth to them, in thousands. The savings can be split.
"""

from pathlib import Path

import pandas as pd

import fairopt as fo

values = pd.read_csv(Path(__file__).with_name("estate.csv"), index_col="name")
estate = fo.Division(divisible=["savings"])

deterministic = fo.Spec(estate, maximize=fo.nash(fo.utility), randomize=False)
print(fo.solve(deterministic, values))

# Ex-ante envy-freeness, and ex-post envy-freeness up to one item (EF1).
requirements = [fo.envy_free(), fo.envy_free(up_to="one")]
lottery = fo.solve(fo.Spec(fo.Division(), maximize=fo.total_value, require=requirements), values)
print(f"\nIf the savings must stay whole:\n{lottery}")
print(f"\nSeed 7 draws:\n{lottery.draw(seed=7)}")

print("\nWhat each notion costs in total value, with one allocation:")
costs = fo.compare(fo.Spec(estate, maximize=fo.total_value, randomize=False), values)
print(costs[["objective", "cost", "status"]])
