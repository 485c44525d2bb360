"""Bounded group loss as a diagnostic: predicted rates of violent crime in US communities.

Predictions are much less accurate where white residents are not the largest group. No rule can
bring those communities to the overall loss, and the error says how close they can come: they need
better data. The comparison then shows what each kind of parity costs.

The data are Redmond's Communities and Crime (UCI), as extracted by Agarwal, Dudík and Wu.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import fairopt as fo

DEFAULT_PATH = Path(__file__).resolve().parents[2] / "shared/data/communities/communities.csv.gz"
RACES = ["racePctWhite", "racepctblack", "racePctAsian", "racePctHisp"]
DATA_INSTRUCTIONS = """\
This needs Communities and Crime, from the UCI Machine Learning Repository. Give the path of a CSV
file of its numeric columns, with their names as a header and missing values left empty:
    python examples/communities.py communities.csv"""


def main(path: Path) -> None:
    communities = pd.read_csv(path).dropna(axis="columns").sample(frac=1, random_state=0)
    crime = communities.pop("ViolentCrimesPerPop").to_numpy()
    features, half = (
        np.column_stack([communities, np.ones(len(communities))]),
        len(communities) // 2,
    )
    # Solve on held-out rows, where the model's errors are unbiased.
    coefficients = np.linalg.lstsq(features[:half], crime[:half])[0]
    is_white = communities[RACES].idxmax(axis="columns") == "racePctWhite"
    largest = np.where(is_white, "white", "other")
    table = pd.DataFrame({"largest": largest, "estimate": features @ coefficients, "crime": crime})
    held_out = table[half:]

    decision = fo.Regression(prediction="estimate", label="crime", uses=["largest"])
    spec = fo.Spec(decision, minimize=fo.squared_loss)
    best = fo.solve(spec, held_out)
    print(f"Least squared loss: {best.objective:.4f}")
    print(best.measure(fo.squared_loss.by("largest"), held_out).round(4).to_string(), end="\n\n")

    try:
        fo.solve(spec.requiring(fo.bounded_group_loss("largest", at_most=best.objective)), held_out)
    except fo.Infeasible as error:
        print(error, end="\n\n")

    print(fo.compare(spec, held_out, by="largest").drop(columns="note").round(4).to_string())


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_PATH
    if path.is_file():
        main(path)
    else:
        print(f"There is no file {path}.\n{DATA_INSTRUCTIONS}")
