"""`Rule.explain_decisions` and `fairopt decide --explain`."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fairopt as fo
from fairopt.cli.main import main
from fairopt.rules.mixture import ConstantRule, MixtureRule
from tests.support.generate_golden_files import SAVED_DIRECTORY, generate_golden_people

COLUMNS = ["action", "probability", "score", "offset", "threshold", "distance"]
ORDERED_RULES = ["thresholds", "bands", "outputs", "scorecards"]
ARGMAX_RULES = ["prices", "tied-prices", "classes", "task-scorecards"]
OTHER_RULES = ["mixture", "models", "forest", "lipschitz", "listed"]
READERS = {
    "csv": pd.read_csv,
    "xlsx": partial(pd.read_excel, engine="openpyxl"),
    "jsonl": partial(pd.read_json, lines=True),
}
PEOPLE = generate_golden_people()


def load_rule(name):
    return fo.load(SAVED_DIRECTORY / "v2" / f"{name}.json")


def solve_threshold_at_three():
    data = pd.DataFrame({"score": [1, 2, 3, 4], "label": [0, 0, 1, 1]})
    return fo.solve(fo.Spec(fo.Classification("score", "label"), maximize=fo.accuracy), data).rule


@pytest.mark.parametrize("name", ORDERED_RULES + ARGMAX_RULES + OTHER_RULES)
def test_columns_agree_with_probabilities(name):
    rule, data = load_rule(name), PEOPLE.head(30) if name == "listed" else PEOPLE
    probabilities, decisions = rule.probabilities(data), rule.decide(data, seed=1, id="id")
    table = rule.explain_decisions(data)
    assert list(table) == COLUMNS
    assert table["action"].tolist() == probabilities.idxmax(axis=1).tolist()
    assert table["probability"].tolist() == probabilities.max(axis=1).tolist()
    drawn = rule.explain_decisions(data, decisions)
    assert drawn["action"].tolist() == decisions.tolist()
    assert drawn["probability"].tolist() == [probabilities.at[pair] for pair in decisions.items()]
    expected = drawn["score"] + drawn["offset"] - drawn["threshold"]
    np.testing.assert_allclose(drawn["distance"], expected, atol=1e-12)
    assert drawn["distance"].isna().all() == (name in ("lipschitz", "listed"))
    assert list(rule.explain_decisions(data.head(0))) == COLUMNS


@pytest.mark.parametrize("name", ORDERED_RULES)
def test_probabilities_change_at_the_threshold(name):
    rule = load_rule(name)
    distance = rule.explain_decisions(PEOPLE)["distance"].dropna()
    data = PEOPLE.loc[distance.index]
    below, above = (
        rule.probabilities(data.assign(score=data["score"] - distance + step))
        for step in (-1e-6, 1e-6)
    )
    assert len(data)
    assert (below != above).any(axis=1).all()


@pytest.mark.parametrize("name", ARGMAX_RULES)
def test_certain_action_has_nonnegative_distance(name):
    table = load_rule(name).explain_decisions(PEOPLE)
    assert not (table.loc[table["probability"] == 1, "distance"] < -1e-9).any()


def test_unconstrained_slot_compares_the_two_highest_bids():
    bids = pd.DataFrame({"job": [3, 1], "shop": [2, 4]})
    spec = fo.Spec(fo.SingleSlot({"job": "job", "shop": "shop"}), maximize=fo.total_value)
    table = fo.solve(spec, bids).rule.explain_decisions(bids)
    np.testing.assert_allclose(table[COLUMNS[2:]], [[3, 0, 2, 1], [4, 0, 1, 3]], atol=1e-9)


def test_mixture_uses_a_component_that_gives_the_action():
    components = (ConstantRule((0, 1), 0), solve_threshold_at_three())
    mixture = MixtureRule((0, 1), (), components, np.array([0.6, 0.4]))
    data = pd.DataFrame({"score": [1, 5, 5]})
    table = mixture.explain_decisions(data, pd.Series([0, 0, 1]))
    np.testing.assert_allclose(table["probability"], [1, 0.6, 0.4])
    np.testing.assert_allclose(table["distance"], [-2, np.nan, 2])


@pytest.mark.parametrize("decisions", [pd.Series([0, 2]), pd.Series([0, 1], [1, 0]), [0, 1]])
def test_invalid_decisions_are_refused(decisions):
    with pytest.raises(fo.DataError, match="decisions="):
        solve_threshold_at_three().explain_decisions(pd.DataFrame({"score": [1, 5]}), decisions)


@pytest.mark.parametrize("extension", READERS)
@pytest.mark.parametrize("name", ["thresholds", "lipschitz"])
def test_command_explains_the_drawn_decisions(tmp_path, name, extension):
    input_path, output_path = tmp_path / "people.csv", tmp_path / f"decisions.{extension}"
    PEOPLE.to_csv(input_path, index=False)
    paths = [SAVED_DIRECTORY / "v2" / f"{name}.json", input_path, "-o", output_path]
    arguments = ["decide", *map(str, paths), "--explain", "--seed", "1", "--id", "id"]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    output = READERS[extension](output_path)
    rule = load_rule(name)
    expected = rule.explain_decisions(PEOPLE, rule.decide(PEOPLE, seed=1, id="id"))
    names = ["decision", *(f"decision_{column}" for column in COLUMNS[1:])]
    np.testing.assert_allclose(output[names].astype(float), expected.astype(float), atol=1e-9)
