"""One solution of each type that can be saved.

`python -m tests.support.generate_golden_files` writes the files of a new format version to
tests/saved, with the rows and decisions that every later release must reproduce. It never
overwrites an existing version.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fairopt as fo
from fairopt.rules.serialization.versions import VERSION

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
ESTATE = {"Ada": {"car": 50, "piano": 30, "ring": 20}, "Ben": {"car": 60, "piano": 10, "ring": 30}}


def generate_golden_people(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    group = rng.choice(["north", "süd"], row_count)
    score = rng.beta(2 + (group == "north"), 3).round(3)
    return pd.DataFrame(
        {
            "id": np.arange(row_count) + 1000,
            "group": group,
            "score": score,
            "other": (1 - score).round(3),
            "bid": rng.random(row_count).round(3),
            "adult": rng.random(row_count) < 0.8,
            "label": rng.binomial(1, score),
        }
    )


PARITY = fo.demographic_parity("group")
SLOT = fo.SingleSlot({"job": "score", "loan": "bid"}, uses="group", eligible={"loan": "adult"})
SIMILAR = fo.individual_fairness(["bid"], scale=2)
LEARNED = fo.Classification(learner=LogisticRegression(), features=["score", "bid"], label="label")


def solve_spec(decision, objective, *require, data=None, **options):
    spec = fo.Spec(decision, maximize=objective, require=require)
    return fo.solve(spec, generate_golden_people() if data is None else data, **options)


def solve_with_trees(model):
    steps = make_column_transformer((OneHotEncoder(), ["group"]), (StandardScaler(), ["score"]))
    learner = make_pipeline(steps, model)
    decision = fo.Classification(learner=learner, features=["group", "score"], label="label")
    return solve_spec(decision, fo.accuracy)


SOLUTION_FACTORIES = {
    "thresholds": lambda: solve_spec(
        fo.Classification("score", "label", uses="group"), fo.accuracy, fo.equalized_odds("group")
    ),
    "missing groups": lambda: solve_spec(
        fo.Classification("score", "label", uses="group"),
        fo.accuracy,
        PARITY,
        data=generate_golden_people().assign(group=lambda rows: rows["group"].where(rows["adult"])),
        allow_missing="group",
    ),
    "proxy groups": lambda: solve_spec(
        fo.Classification("score", "label"),
        fo.accuracy,
        fo.demographic_parity(fo.ProxyGroups({"north": "score", "süd": "other"}), within=0.5),
    ),
    "scorecards": lambda: solve_spec(
        fo.Classification("score", "label", adjust_by="bid"), fo.accuracy, PARITY
    ),
    "task scorecards": lambda: solve_spec(
        fo.SingleSlot({"job": "score", "loan": "bid"}, (), {"loan": "adult"}, adjust_by="other"),
        fo.total_value,
        PARITY,
    ),
    "bands": lambda: solve_spec(
        fo.ScoreBands("score", ["decline", "review", "approve"], "label", uses="group"),
        fo.ActionPayoff({"approve": {1: 4, 0: -6}, "review": {1: 3, 0: -2}}),
        PARITY,
    ),
    "outputs": lambda: solve_spec(
        fo.Regression("score", "label", uses="group", grid=6), -fo.squared_loss, PARITY
    ),
    "prices": lambda: solve_spec(
        SLOT, fo.total_value, PARITY, fo.rate("job").where(adult=True) <= 0.3
    ),
    "tied prices": lambda: solve_spec(
        fo.SingleSlot({"job": "bid", "loan": "bid"}, uses="group"),
        fo.total_value,
        fo.total_value.of("job").by("group").equals(20),
    ),
    "classes": lambda: solve_spec(
        fo.Classification({0: "other", 1: "score"}, uses="group"), fo.accuracy, PARITY
    ),
    "mixture": lambda: solve_spec(
        SLOT, fo.total_value, fo.rate("job") <= 0.2, confidence=0.9, guarantee="finite-sample"
    ),
    "models": lambda: solve_spec(LEARNED, fo.accuracy, fo.demographic_parity("group", within=0.02)),
    "forest": lambda: solve_with_trees(RandomForestClassifier(3, max_depth=3)),
    "boosting": lambda: solve_with_trees(HistGradientBoostingClassifier(max_iter=3)),
    "lipschitz": lambda: solve_spec(
        fo.Classification("score"), fo.accuracy, SIMILAR, data=generate_golden_people().head(30)
    ),
    "listed": lambda: solve_spec(
        SLOT, fo.total_value, SIMILAR, data=generate_golden_people().head(30)
    ),
    "ranking": lambda: solve_spec(
        fo.Ranking("score", "label", position_count=10, uses="group"),
        fo.ndcg,
        fo.parity(fo.exposure, "group"),
        fo.PrefixQuota("group", {"süd": 0.2}, allow_shortage=True),
    ),
    "division": lambda: solve_spec(fo.Division(), fo.total_value, fo.envy_free(), data=ESTATE),
    "units": lambda: solve_spec(
        fo.Division(units={"ring": 3}), fo.total_value, fo.envy_free(), data=ESTATE
    ),
    "rent": lambda: fo.solve(
        fo.Spec(
            fo.Division(capacity=(1, 1), rent=90),
            maximize=fo.utility.min(),
            require=[fo.envy_free()],
        ),
        pd.DataFrame(ESTATE).T[["car", "piano"]],
    ),
    "assignment": lambda: solve_spec(
        fo.Assignment("student", "project", rank="rank"),
        fo.RankProfile("greedy"),
        data=pd.DataFrame({"student": list("aabb"), "project": [7, 8, 7, 8], "rank": [1, 2, 1, 2]}),
    ),
    "selection": lambda: solve_spec(
        fo.Selection(size=4),
        fo.leximin(fo.chance),
        fo.always(fo.count().by("group").equals(2)),
        data=generate_golden_people().head(9).set_index("id"),
    ),
}


@cache
def get_solution(case_name):
    return SOLUTION_FACTORIES[case_name]()


def record_decisions(policy, people):
    """Return the decisions of a loaded rule or lottery as JSON-serializable lists."""
    if isinstance(policy, fo.Lottery):
        payments = None if policy.payments is None else policy.payments.tolist()
        return [payments, *(policy.draw(seed).to_dict("split") for seed in range(4))]
    return [policy.decide(people, seed=1, id="id", allow_repeated_ids=True).tolist()]


if __name__ == "__main__":
    output_directory = SAVED_DIRECTORY / f"v{VERSION}"
    output_directory.mkdir(parents=True)
    people, expected = generate_golden_people().head(30), {}
    people.to_csv(output_directory / "people.csv", index=False)
    for case_name in SOLUTION_FACTORIES:
        path = output_directory / f"{case_name.replace(' ', '-')}.json"
        get_solution(case_name).save(path)
        expected[path.name] = record_decisions(fo.load(path), people)
    lines = (f"{json.dumps(pair)}\n" for pair in expected.items())
    (output_directory / "expected.jsonl").write_text("".join(lines))
