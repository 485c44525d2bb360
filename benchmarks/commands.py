"""End-to-end time of each subcommand, compared with an equivalent Fairlearn script."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.classification import generate_people, skip_quality
from benchmarks.common import run_command
from benchmarks.harness import Case, Implementation, expect_speedup

PACKAGES = ["fairopt", "pandas", "pyarrow", "fairlearn"]
SPEC = """
import fairopt as fo

decision = fo.Classification("score", "label", uses="group")
spec = fo.Spec(decision, maximize=fo.accuracy, require=[fo.equalized_odds("group")])
"""
PEER = """
import pickle, sys
import pandas as pd
from fairlearn import metrics
from fairlearn.postprocessing import ThresholdOptimizer
from sklearn.linear_model import LinearRegression

people = pd.read_csv("people.csv")
scores, label, group = people[["score"]].to_numpy(), people["label"], people["group"]

def fit(constraints):
    identity = LinearRegression().fit([[0], [1]], [0, 1])
    peer = ThresholdOptimizer(estimator=identity, constraints=constraints, prefit=True)
    return peer.fit(scores, label, sensitive_features=group)

if sys.argv[1] == "solve":
    pickle.dump(fit("equalized_odds"), open("rule.pickle", "wb"))
elif sys.argv[1] == "decide":
    decisions = pickle.load(open("rule.pickle", "rb")).predict(scores, sensitive_features=group)
    people.assign(decision=decisions).to_csv("out.csv", index=False)
elif sys.argv[1] == "audit":
    rates = metrics.selection_rate, metrics.true_positive_rate, metrics.false_positive_rate
    print(metrics.MetricFrame(metrics={rate.__name__: rate for rate in rates}, y_true=label,
                              y_pred=people["flag"], sensitive_features=group).by_group)
else:
    for name in "demographic", "true_positive_rate", "false_positive_rate":
        fit(f"{name}_parity")
    fit("equalized_odds")
"""
COLUMNS = "people.csv --label label --by group"
COMMANDS = {
    "solve": ["solve spec.py people.csv -o rule.json"],
    "decide": ["decide rule.json people.csv --id id --seed 1 -o out.csv"],
    "audit": [f"audit {COLUMNS} --decision flag"],
    "compare": [f"compare {COLUMNS} --score score{option}" for option in (" --folds 0", "")],
}


def write_input_files(rows: int, directory: Path) -> Path:
    """Write the input files of all subcommands. The saved rules are solved on 2,000 rows."""
    if not directory.exists():
        directory.mkdir()
        people = generate_people(rows, text=True).rename_axis("id")
        people["flag"] = (people["score"] >= 0.5).astype(int)
        (directory / "spec.py").write_text(SPEC)
        people[:2000].to_csv(directory / "people.csv")
        run_command(COMMANDS["solve"][0], directory)
        run_peer("solve", directory)
        people.to_csv(directory / "people.csv")
    return directory


def run_peer(subcommand: str, directory: Path) -> None:
    command = [sys.executable, "-W", "ignore", "-c", PEER, subcommand]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=directory)


def generate_cases(scale: float) -> Iterator[Case]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        for rows in (2000, round(1_000_000 * scale)):
            for subcommand, lines in COMMANDS.items():
                names = [f"fairopt {subcommand}", f"fairopt {subcommand}, with five folds"]
                fairopt_runs = [
                    Implementation(name, partial(run_command, line), skip_quality)
                    for name, line in zip(names, lines, strict=False)
                ]
                peer = Implementation(
                    "Fairlearn script", partial(run_peer, subcommand), skip_quality
                )
                yield Case(
                    f"`{subcommand}` on a CSV file of {rows:,} rows",
                    partial(write_input_files, rows, Path(temporary_directory, str(rows))),
                    [*fairopt_runs, peer],
                    [expect_speedup(names[0], peer.name, 2)],
                )
