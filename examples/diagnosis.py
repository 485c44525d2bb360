"""Why a classifier of incomes errs more for men than for women, and whether more data would help.

A decision tree is refitted on resamples of Adult. Its loss for each sex is split into variance and
the rest, and the gaps in its error rates are followed as the training data grow.

The data are Becker and Kohavi's extract of the 1994 US census (UCI).
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.tree import DecisionTreeClassifier

import fairopt as fo

DEFAULT_PATH = Path(__file__).resolve().parents[2] / "shared/data/adult/adult.data.gz"
COLUMNS = ["age", "employer", "sampling weight", "degree", "education", "marriage", "occupation"]
COLUMNS += ["role", "race", "sex", "capital gain", "capital loss", "hours", "country", "income"]
FEATURES = ["age", "education", "capital gain", "capital loss", "hours", "married", "professional"]
DATA_INSTRUCTIONS = """\
This needs Adult, from the UCI Machine Learning Repository. Give the path of its training file:
    python examples/diagnosis.py adult.data"""


def main(path: Path) -> None:
    people = pd.read_csv(path, names=COLUMNS, skipinitialspace=True, na_values="?").dropna()
    people["married"] = people["role"].isin(["Husband", "Wife"])
    people["professional"] = people["occupation"].isin(["Exec-managerial", "Prof-specialty"])
    diagnoses = {
        loss: fo.diagnose(
            DecisionTreeClassifier(min_samples_leaf=5, max_features=3),
            people,
            features=FEATURES,
            label="income",
            positive=">50K",
            by="sex",
            loss=loss,
            clusters="occupation",
            resamples=20 if loss == "zero-one" else 10,  # of the others, only curves are shown
        )
        for loss in ("zero-one", "false-positive", "false-negative")
    }
    print(diagnoses["zero-one"], end="\n\n")

    gaps = {}
    for loss, diagnosis in diagnoses.items():
        curves = diagnosis.curves.pivot(index="rows", columns="group", values="loss")
        gaps[loss] = curves["Male"] - curves["Female"]
        limit = diagnosis.forecast.iloc[-1]
        sign = 1 if diagnosis.between[0] == "Male" else -1
        interval = sorted(sign * limit[["low", "high"]])
        gaps[loss].loc["limit, from"], gaps[loss].loc["limit, to"] = interval
    print("Men's loss less women's, as the training data grow")
    print(pd.DataFrame(gaps).round(3).to_string())


if __name__ == "__main__":
    path = Path(sys.argv[1]) if sys.argv[1:] else DEFAULT_PATH
    if path.is_file():
        main(path)
    else:
        print(f"There is no file {path}.\n{DATA_INSTRUCTIONS}")
