"""A panel of 12 that mirrors a town, drawn from 60 volunteers who do not.

Every panel meets the quotas and takes at most one person from a household. Within that, the
selection probabilities are leximin-optimal. The volunteers are generated.
"""

from pathlib import Path

import pandas as pd

import fairopt as fo

pool = pd.read_csv(Path(__file__).with_name("pool.csv"), index_col="id")
quotas = fo.quotas(pd.read_csv(Path(__file__).with_name("quotas.csv")))
households = {"one per household": fo.always(fo.count().by("household") <= 1)}

spec = fo.Spec(fo.Selection(size=12), maximize=fo.leximin(fo.chance), require=quotas | households)
solution = fo.solve(spec, pool)
print(solution)

print("\nSelection probabilities by age, since few young people volunteered:")
print(solution.probabilities[True].groupby(pool["age"]).agg(["size", "min", "max"]).round(3))

print("\nThe panel that seed 7 draws:")
print(pool[solution.draw(seed=7)[True] == 1])
