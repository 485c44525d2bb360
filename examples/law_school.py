"""Fair regression: law students' undergraduate grade averages, under parity by race.

Demographic parity asks that white and other students get the same distribution of predictions, so
that any later cut-off treats them alike. This shows what each allowed gap costs, and how well the
gap holds for students whom the rule has not seen.

The data are from the LSAC bar passage study, as extracted by Agarwal, Dudík and Wu.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fairopt as fo

DEFAULT_PATH = Path(__file__).resolve().parents[2] / "shared/data/lawschool/lawschool.csv.gz"
FEATURES = ["lsat", "zfygpa", "zgpa", "cluster", "fulltime", "fam_inc", "age"]
DATA_INSTRUCTIONS = f"""\
This needs the LSAC bar passage study, in the extract used by the code for "Fair Regression"
(github.com/steven7woo/fair_regression_reduction). Give the path of a CSV file with the columns
ugpa, race (7 is white), {", ".join(FEATURES)}:
    python examples/law_school.py lawschool.csv"""


def main(path: Path) -> None:
    students = pd.read_csv(path).dropna().sample(frac=1, random_state=0)
    students["white"] = students["race"] == 7
    is_training = np.arange(len(students)) < len(students) // 2
    features = students[FEATURES].assign(intercept=1.0).to_numpy()
    coefficients = np.linalg.lstsq(features[is_training], students["ugpa"][is_training])[0]
    students["estimate"] = features @ coefficients
    training, held_out = students[is_training], students[~is_training]

    decision = fo.Regression(prediction="estimate", label="ugpa", uses=["white"])
    print("allowed gap   training loss   held-out loss   held-out gap")
    for within in (1, 0.2, 0.1, 0.05, 0):
        parity = fo.demographic_parity(by="white", within=within)
        solution = fo.solve(fo.Spec(decision, minimize=fo.squared_loss, require=[parity]), training)
        loss = solution.measure(fo.squared_loss, held_out)
        gap = solution.check(held_out)["value"].item()
        print(f"{within:11.2f}{solution.objective:16.4f}{loss:16.4f}{gap:15.3f}")
    print(f"\n{solution}")


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_PATH
    if path.is_file():
        main(path)
    else:
        print(f"There is no file {path}.\n{DATA_INSTRUCTIONS}")
