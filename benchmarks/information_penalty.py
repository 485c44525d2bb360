"""Joint error on Adult as the weight of the information penalty grows, against its lower bound.

The penalty is the exact counterpart of Zhao and Gordon's adversary. A logistic score is fitted on
the training rows, and each rule is solved and measured on the test rows.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairopt as fo
from benchmarks.datasets import read_adult

PENALTIES = (0.1, 1, 5, 50)
IMAGE_PATH = Path(__file__).resolve().parents[1] / "docs" / "images" / "information-penalty.png"


def score_test_rows() -> pd.DataFrame:
    training, test = read_adult(), read_adult(part="test")
    features = training.columns.drop(["group", "target"])
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    model.fit(training[features], training["target"])
    return test.assign(score=model.predict_proba(test[features])[:, 1])


def evaluate_penalty(people: pd.DataFrame, penalty: float) -> dict[str, float]:
    decision = fo.Classification("score", "target", uses=["group"])
    loss = fo.error_rate + penalty * fo.mutual_information("group")
    solution = fo.solve(fo.Spec(decision, minimize=loss), people)
    gap = solution.measure(fo.selection_rate.by("group").gap(), people)
    return {
        "error": solution.measure(fo.error_rate, people),
        "parity gap": gap,
        "joint error": solution.measure(fo.error_rate.by("group").sum(), people),
        "bound": fo.limits(people, label="target", by="group", within=gap)["joint_error"].item(),
    }


def plot_sweep(sweep: pd.DataFrame) -> None:
    figure, axes = plt.subplots(figsize=(6, 3.4), layout="constrained")
    axes.plot(sweep["joint error"], "o-", label="joint error of the best rule")
    axes.plot(sweep["bound"], "s--", label="bound: base-rate gap - parity gap")
    axes.plot(sweep["parity gap"], "^:", color="grey", label="parity gap")
    axes.set(xscale="log", xlabel="weight of I(decision; sex)", title="Adult, test rows")
    axes.set_xticks(PENALTIES, map(str, PENALTIES))
    axes.set_ylim(0, 0.45)
    axes.legend(frameon=False, loc="upper left", fontsize="small")
    figure.savefig(IMAGE_PATH, dpi=90)


if __name__ == "__main__":
    people = score_test_rows()
    sweep = pd.DataFrame([evaluate_penalty(people, penalty) for penalty in PENALTIES], PENALTIES)
    print(sweep.rename_axis("weight").round(4))
    plot_sweep(sweep)
