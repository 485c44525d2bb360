"""The experiment of Agarwal, Dudík and Wu: loss against parity gap, on three real data sets.

Run `python -m benchmarks.fair_regression [image.png]`. Each data set is split in half. "From
predictions" maps one model's cross-validated predictions, and reads the group. "Learner" refits the
model on all training rows, as the paper does, and does not read the group.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import cross_val_predict, train_test_split

import fairopt as fo
from benchmarks import datasets
from benchmarks.harness import format_markdown_table

IMAGE_PATH = Path(__file__).resolve().parents[1] / "docs" / "images" / "fair-regression.png"
ALLOWED_GAPS = (1, 0.2, 0.1, 0.02)
GRID = 20
TREES = {"max_iter": 25, "max_depth": 3, "learning_rate": 0.25, "max_bins": 63, "random_state": 0}
REGRESSORS = {"linear": Ridge(), "trees": HistGradientBoostingRegressor(**TREES)}
CLASSIFIERS = {
    "linear": LogisticRegression(solver="newton-cholesky"),
    "trees": HistGradientBoostingClassifier(**TREES),
}
EXPERIMENTS = {
    "Adult, log loss": (datasets.read_adult, fo.log_loss, CLASSIFIERS),
    "Law School, squared loss": (datasets.read_law_school, fo.squared_loss, REGRESSORS),
    "Communities, squared loss": (datasets.read_communities, fo.squared_loss, REGRESSORS),
}
PARTS = ("training", "held-out")


def add_predictions(model, features, training, held_out) -> tuple[pd.DataFrame, pd.DataFrame]:
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    x, y = training[features], training["target"]
    training_predictions = cross_val_predict(model, x, y, method=method)
    held_out_predictions = getattr(model.fit(x, y), method)(held_out[features])
    if method == "predict_proba":
        training_predictions, held_out_predictions = (
            training_predictions[:, 1],
            held_out_predictions[:, 1],
        )
    return training.assign(prediction=training_predictions), held_out.assign(
        prediction=held_out_predictions
    )


def compute_trade_offs(people: pd.DataFrame, loss, model) -> Iterator[dict]:
    features = list(people.columns.drop(["group", "target"]))
    halves = train_test_split(people.copy(), test_size=0.5, random_state=0)
    halves = add_predictions(model, features, *halves)
    decisions = {
        "from predictions": fo.Regression("prediction", "target", uses=["group"], grid=GRID),
        "learner": fo.Regression(
            label="target", grid=GRID, learner=model, features=features, holdout=0
        ),
    }
    for method, decision in decisions.items():
        for within in ALLOWED_GAPS:
            parity = fo.demographic_parity(by="group", within=within)
            spec = fo.Spec(decision, minimize=loss, require=[parity])
            solution = fo.solve(spec, halves[0])
            for part, rows in zip(PARTS, halves, strict=True):
                yield {
                    "method": method,
                    "within": within,
                    "part": part,
                    "gap": solution.check(rows)["value"].item(),
                    "loss": solution.measure(loss, rows),
                }


def plot_trade_offs(points: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    axes = figure.subplots(len(PARTS), len(EXPERIMENTS), sharex="col", sharey="col")
    for (data, part, model, method), line in points.groupby(["data", "part", "model", "method"]):
        panel = axes[PARTS.index(part), list(EXPERIMENTS).index(data)]
        style = ("o--" if method == "learner" else "s-") + ("C0" if model == "linear" else "C1")
        panel.plot(line["gap"], line["loss"], style, markersize=4, label=f"{model}, {method}")
        panel.set(title=data) if part == PARTS[0] else panel.set(xlabel="parity gap")
        panel.set(ylabel=f"{part} loss")
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=80)


def format_tightest_gap(points: pd.DataFrame) -> str:
    rows = [
        [*names, *(f"{value:.3g}" for value in group_points[["loss", "gap"]].to_numpy().ravel())]
        for names, group_points in points[points["within"] == min(ALLOWED_GAPS)].groupby(
            ["data", "model", "method"], sort=False
        )
    ]
    measured = [f"{part} {value}" for part in PARTS for value in ("loss", "gap")]
    return format_markdown_table(["data", "model", "method", *measured], rows)


def main(path: Path) -> None:
    points = pd.DataFrame(
        {"data": data, "model": name, **point}
        for data, (read, loss, models) in EXPERIMENTS.items()
        for name, model in models.items()
        for point in compute_trade_offs(read(), loss, model)
    )
    plot_trade_offs(points, path)
    print(f"With an allowed gap of {min(ALLOWED_GAPS)}:\n\n{format_tightest_gap(points)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else IMAGE_PATH)
