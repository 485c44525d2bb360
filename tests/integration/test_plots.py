"""Plots match the result tables, and user-supplied names are escaped."""

import pickle
import subprocess
import sys
from itertools import product
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.spatial import ConvexHull
from sklearn.linear_model import LogisticRegression

import fairopt as fo
from fairopt.reporting.plots import style
from tests.support.paths import EXAMPLES_DIRECTORY

matplotlib.use("agg")
NAMES = ["$x$", r"$\frac$", "<script>", "_hidden"]
RULES = fo.Spec(fo.Classification("score", "label", uses=["group"]), maximize=fo.accuracy)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def generate_people(names=NAMES, row_count=600):
    rng = np.random.default_rng(0)
    group, score = rng.integers(len(names), size=row_count), rng.integers(1, 6, row_count)
    return pd.DataFrame(
        {
            "group": np.array(names)[group],
            "side": rng.choice(["left", "right"], row_count),
            "score": score,
            "other": rng.random(row_count),
            "label": (rng.random(row_count) < score / (6 + group % 4)).astype(int),
            "weight": rng.integers(1, 4, row_count),
        }
    )


def get_markers(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() != "None"]


def extract_svg_texts(draw):
    elements = ElementTree.fromstring(style.render_svg(draw)).iter(
        "{http://www.w3.org/2000/svg}text"
    )
    return [element.text or "" for element in elements]


def compute_rates(rows, probability):
    weights = [rows["weight"] * (rows["label"] == label) for label in (0, 1)]
    return [np.average(probability, weights=each) for each in weights]


def compute_area(polygon):
    x, y = polygon.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_roc_plot_has_each_group_point_and_its_convex_hull():
    people = generate_people()
    decision = fo.Classification("score", "label", uses=["side"])
    spec = fo.Spec(decision, maximize=fo.accuracy, require=fo.equalized_odds("group", within=0.1))
    solution = fo.solve(spec, people, weight="weight")
    ax, probabilities = solution.plot(), solution.probabilities[1]
    for (_, rows), point, patch in zip(
        people.groupby("group"), get_markers(ax), ax.patches, strict=True
    ):
        assert point[0] == pytest.approx(compute_rates(rows, probabilities[rows.index]))
        reachable = [
            compute_rates(rows, rows["score"] >= np.where(rows["side"] == "left", left, right))
            for left, right in product(range(1, 7), repeat=2)
        ]
        hull = ConvexHull(reachable)
        assert compute_area(patch.get_xy()) == pytest.approx(hull.volume)
        assert (np.c_[patch.get_xy(), np.ones(len(patch.get_xy()))] @ hull.equations.T).max() < 1e-9


def test_group_with_one_label_value_is_listed_but_not_plotted():
    people = generate_people(["ones", "rest"])
    people.loc[people["group"] == "ones", "label"] = 1
    ax = fo.solve(RULES, people).plot()
    assert [t.get_text() for t in ax.get_legend().get_texts()] == [
        "ones (one outcome only)",
        "rest",
    ]
    assert len(ax.patches) == 1


def test_learner_has_points_on_its_holdout_and_no_regions():
    people = generate_people(["first", "second"]).assign(weight=1)
    decision = fo.Classification(label="label", learner=LogisticRegression(), features=["score"])
    spec = fo.Spec(decision, maximize=fo.accuracy, require=fo.demographic_parity("group"))
    solution = fo.solve(spec, people)
    ax, held = solution.plot(), people[solution.holdout]
    expected = [
        compute_rates(r, solution.probabilities[1][r.index]) for _, r in held.groupby("group")
    ]
    assert np.vstack(get_markers(ax)) == pytest.approx(np.array(expected))
    assert not ax.patches


def test_regression_shows_each_groups_distribution():
    people = generate_people()
    decision = fo.Regression("other", "label", uses=["group"], grid=6)
    spec = fo.Spec(decision, minimize=fo.squared_loss, require=fo.mean_parity("group"))
    solution = fo.solve(spec, people)
    expected = solution.probabilities.groupby(people["group"]).mean().cumsum(axis=1)
    for line, (_, shares) in zip(get_markers(solution.plot()), expected.iterrows(), strict=True):
        assert line[1:] == pytest.approx(np.c_[shares.index, shares].astype(float))


def solve_single_slot(people):
    decision = fo.SingleSlot({"$job$": "other", "_home": "half"}, uses=["group"])
    spec = fo.Spec(decision, maximize=fo.total_value, require=fo.demographic_parity("group"))
    return fo.solve(spec, people.assign(half=0.5))


def test_slot_shows_each_groups_shares():
    people = generate_people()
    solution = solve_single_slot(people)
    widths = [[bar.get_width() for bar in bars] for bars in solution.plot().containers]
    expected = solution.probabilities.groupby(people["group"]).mean()
    assert np.transpose(widths) == pytest.approx(expected.to_numpy())


def solve_division(names=NAMES):
    values = pd.DataFrame(np.random.default_rng(1).random((len(names),) * 2), names, names)
    return fo.solve(fo.Spec(fo.Division(), maximize=fo.total_value, require=fo.envy_free()), values)


def test_division_shows_its_shares():
    solution = solve_division()
    drawn = solution.plot().images[0].get_array()
    assert np.array_equal(drawn, solution.probabilities.to_numpy())


def test_selection_shows_every_probability():
    quotas = fo.quotas(pd.read_csv(EXAMPLES_DIRECTORY / "quotas.csv"))
    spec = fo.Spec(fo.Selection(12), maximize=fo.chance.min(), require=quotas)
    solution = fo.solve(spec, pd.read_csv(EXAMPLES_DIRECTORY / "pool.csv"))
    levels, edges, _ = solution.plot().patches[0].get_data()
    drawn = np.repeat(levels, np.diff(edges).astype(int))
    assert drawn.tolist() == sorted(solution.probabilities[True])


def test_comparison_shows_optima_held_out_metrics_and_failures():
    definitions = {"parity": fo.demographic_parity("group"), "too much": fo.accuracy >= 0.99}
    table = fo.compare(RULES, generate_people(), definitions, folds=2)
    ax = table.plot()
    for points, column in zip(get_markers(ax), ["objective", "held_out"], strict=True):
        np.testing.assert_array_equal(points[:, 0], table[column])
    assert [label.get_text() for label in ax.get_yticklabels()] == list(table.index)
    assert [(text.get_text(), text.get_position()[1]) for text in ax.texts] == [("infeasible", 2)]


def test_comparison_is_otherwise_a_dataframe():
    table = fo.compare(RULES, generate_people(), by="group")
    assert type(table[["cost"]]) is pd.DataFrame
    for ax in (table.plot.bar(y="cost"), table.plot(kind="bar", y="cost")):
        assert [bar.get_height() for bar in ax.patches] == table["cost"].tolist()
    custom_axes = pyplot.figure(figsize=(3, 2)).add_subplot()
    assert table.plot(custom_axes) is table.plot(ax=custom_axes) is custom_axes
    assert tuple(custom_axes.figure.get_size_inches()) == (3, 2)
    assert len(get_markers(pickle.loads(pickle.dumps(table)).plot())) == 1


def compute_frontier(people):
    gaps = [fo.demographic_parity("group"), fo.equal_opportunity("group")]
    return fo.frontier(RULES, people, dict(zip(NAMES[::3], gaps, strict=True)))


def test_frontier_marks_each_definitions_breakpoints():
    table = compute_frontier(generate_people())
    ax = table.plot()
    for line, (_, points) in zip(ax.lines, table.groupby("definition", sort=False), strict=True):
        assert np.array_equal(line.get_xydata(), points[["slack", "objective"]])
        assert line.get_markevery() is None
    assert set(NAMES[::3]) <= set(extract_svg_texts(table.plot))


def test_audit_shows_rates_and_intervals():
    audit = fo.audit(generate_people(), "score", "label", by=["group", "side"], threshold=3)
    ax = audit.plot()
    names = ["selection_rate", "true_positive_rate", "false_positive_rate"]
    for name, points, bars in zip(names, get_markers(ax), ax.collections, strict=True):
        assert np.array_equal(points[:, 0], audit.rates[name])
        ends = np.array(bars.get_segments())[:, :, 0]
        assert np.array_equal(ends, np.c_[audit.low[name], audit.high[name]])


def test_audit_of_scores_alone_shows_their_means():
    people = generate_people()
    ax = fo.audit(people, "score", by="group", kind="scores").plot()
    assert get_markers(ax)[0][:, 0] == pytest.approx(
        people.groupby("group")["score"].mean().to_numpy()
    )


def test_diagnosis_shows_parts_that_sum_to_the_loss_and_learning_curves():
    diagnosis = fo.diagnose(
        LogisticRegression(),
        generate_people(row_count=300),
        features=["score"],
        label="label",
        by="group",
    )
    widths = [[bar.get_width() for bar in bars] for bars in diagnosis.plot().containers]
    assert np.sum(widths, axis=0) == pytest.approx(diagnosis.parts["loss"].to_numpy())
    assert np.array_equal(
        np.vstack(get_markers(diagnosis.plot_curves())), diagnosis.curves[["rows", "loss"]]
    )
    assert set(NAMES) <= set(extract_svg_texts(diagnosis.plot)) & set(
        extract_svg_texts(diagnosis.plot_curves)
    )


@pytest.mark.parametrize(
    "result",
    [
        lambda: fo.solve(RULES, generate_people()),
        lambda: solve_single_slot(generate_people()),
        solve_division,
        lambda: fo.compare(
            RULES, generate_people(), dict.fromkeys(NAMES, fo.selection_rate <= 0.3)
        ),
        lambda: fo.audit(generate_people(), "score", by="group", threshold=3),
    ],
)
def test_names_are_escaped(result):
    shown = extract_svg_texts(result().plot)
    assert [name for name in NAMES if not any(name in text for text in shown)] == []


def test_long_labels_do_not_overlap_or_leave_the_figure():
    names = [f"{'north ' * 20}{at} {'south ' * 20}" for at in range(40)]
    ax = fo.audit(generate_people(names, 2000), "score", by="group", threshold=3).plot()
    ax.figure.canvas.draw()
    labels = ax.get_yticklabels()
    boxes = [label.get_window_extent() for label in labels]
    assert len({label.get_text() for label in labels}) == 30
    assert "30 largest of 40" in ax.get_title("left")
    assert all(box.x0 >= 0 and box.count_overlaps(boxes) == 1 for box in boxes)


def test_pickled_solution_draws_the_same_without_the_rows():
    solution = fo.solve(RULES, generate_people().assign(secret="a private remark"))
    stored = pickle.dumps(solution)
    assert b"private remark" not in stored
    assert style.render_svg(pickle.loads(stored).plot) == style.render_svg(solution.plot)


def test_matplotlib_loads_on_first_plot():
    code = "import sys, fairopt as f; f.compare, f.write_report; exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
