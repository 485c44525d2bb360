"""Saved rules: the same decisions after loading, and a clear error for any other file."""

import base64
import copy
import datetime
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import fairopt as fo
from fairopt.api.loading import DECODERS
from fairopt.rules.serialization import document as files
from fairopt.rules.serialization.versions import VERSION
from tests.support.generate_golden_files import (
    PARITY,
    SAVED_DIRECTORY,
    SOLUTION_FACTORIES,
    generate_golden_people,
    get_solution,
    record_decisions,
    solve_spec,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rule.json"


def save_and_load(solution, path, **options):
    solution.save(path)
    return fo.load(path, **options)


def write_with_checksum(document, path):
    """Write a modified document with a matching checksum."""
    document = {key: value for key, value in document.items() if key != "sha256"}
    path.write_text(json.dumps({**document, "sha256": files._compute_checksum(document)}))


@pytest.mark.parametrize("case_name", SOLUTION_FACTORIES)
def test_round_trip_is_bit_exact(case_name, path):
    solution = get_solution(case_name)
    loaded = save_and_load(solution, path)
    if solution.rule is None:
        pd.testing.assert_frame_equal(
            loaded.probabilities, solution.probabilities, check_exact=True
        )
        for seed in range(5):
            pd.testing.assert_frame_equal(loaded.draw(seed), solution.draw(seed), check_exact=True)
    else:
        people = (
            generate_golden_people().head(30)
            if case_name == "listed"
            else pd.concat([generate_golden_people(), generate_golden_people(seed=1)])
        )
        pd.testing.assert_frame_equal(
            loaded.probabilities(people), solution.rule.probabilities(people), check_exact=True
        )
        assert record_decisions(loaded, people) == record_decisions(solution.rule, people)
        assert record_decisions(
            loaded, people[["id", *loaded.required_columns.names]]
        ) == record_decisions(loaded, people)
    assert (loaded.about["status"], loaded.about["bound"]) == (solution.status, solution.bound)
    loaded.save(path.with_name("again.json"))
    assert repr(fo.load(path.with_name("again.json"))) == repr(loaded)


def iterate_released_files():
    for listing in sorted(SAVED_DIRECTORY.glob("v*/expected.jsonl")):
        for name, expected in map(json.loads, listing.read_text().splitlines()):
            yield pytest.param(listing.parent / name, expected, id=f"{listing.parent.name}/{name}")


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize(("file", "expected"), list(iterate_released_files()))
def test_every_released_file_loads_and_reproduces_its_decisions(file, expected):
    people = pd.read_csv(file.with_name("people.csv"))
    loaded = fo.load(file)
    # A rule of version 1 also lists draws without ids, which are not part of the format.
    assert record_decisions(loaded, people) == (
        expected if isinstance(loaded, fo.Lottery) else expected[:1]
    )


def test_every_rule_type_of_this_version_has_a_golden_file():
    text = "".join(file.read_text() for file in (SAVED_DIRECTORY / f"v{VERSION}").glob("*.json"))
    for record_type in DECODERS:
        assert f'"type": "{record_type.__struct_config__.tag}"' in text
    assert '"tie_width"' in text


def test_saved_file_is_self_describing(path):
    solution = get_solution("thresholds")
    solution.rule.save(path)
    document = json.loads(path.read_text(encoding="utf-8"))
    (requirement,) = document["about"]["requirements"].values()
    assert "is the same in every group by 'group'" in requirement["meaning"]
    assert document["about"]["objective"] == solution.objective
    assert document["in_words"] == repr(solution.rule).splitlines()


@pytest.mark.parametrize(
    "values",
    [
        ["1", "NA"],
        [1, 2**62],
        [0.1, np.inf],
        [True, False],
        [(1, "a"), (2, "b")],
        [Decimal("0.10"), Decimal(2)],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        pd.to_datetime(["2020-01-01 10:00", "2021-07-01 00:00"]).tz_localize("Europe/Paris"),
        pd.to_timedelta(["1 day", "90 min"]),
        pd.interval_range(0.0, 1.0, 2),
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_groups_keep_their_types(values, path):
    people = generate_golden_people()
    people["group"] = pd.Series(values).take((people["group"] == "north") * 1).array
    solution = solve_spec(
        fo.Classification("score", "label", uses="group"), fo.accuracy, PARITY, data=people
    )
    pd.testing.assert_frame_equal(
        save_and_load(solution, path).probabilities(people), solution.probabilities
    )


def test_lottery_keeps_an_index_of_several_levels(path):
    pool = generate_golden_people().head(6).set_index(["group", "id"])
    solution = solve_spec(fo.Selection(size=2), fo.leximin(fo.chance), data=pool)
    pd.testing.assert_frame_equal(save_and_load(solution, path).draw(3), solution.draw(3))


def solve_with_learner(learner, features=("score", "bid")):
    decision = fo.Classification(learner=learner, features=features, label="label")
    return solve_spec(decision, fo.accuracy)


@pytest.mark.parametrize(
    "learner",
    [
        RandomForestClassifier(5),
        HistGradientBoostingClassifier(max_iter=5),
        Ridge(),
    ],
    ids=lambda learner: type(learner).__name__,
)
def test_scikit_learns_own_models_load_without_options(learner, path):
    encoder = make_column_transformer((OneHotEncoder(), ["group"]), (StandardScaler(), ["score"]))
    solution = solve_with_learner(make_pipeline(encoder, learner), ["score", "group"])
    assert record_decisions(
        save_and_load(solution, path), generate_golden_people(seed=1)
    ) == record_decisions(solution.rule, generate_golden_people(seed=1))


def double_features(rows):
    return rows * 2


def test_other_code_is_imported_only_when_trusted(path):
    solution = solve_with_learner(
        make_pipeline(FunctionTransformer(double_features), LogisticRegression())
    )
    with pytest.raises(fo.DataError, match=rf"trusted=\['{__name__}.double_features'\]"):
        save_and_load(solution, path)
    loaded = fo.load(path, trusted=[f"{__name__}.double_features"])
    assert record_decisions(loaded, generate_golden_people()) == record_decisions(
        solution.rule, generate_golden_people()
    )


def test_tree_with_out_of_range_child_index_is_rejected(path):
    solve_with_learner(RandomForestClassifier(2)).save(path)
    document = json.loads(path.read_text())
    document["rule"]["predictors"][0]["feature_count"] = 1
    write_with_checksum(document, path)
    with pytest.raises(fo.DataError, match="out of range"):
        fo.load(path)


def test_tree_in_a_skops_archive_is_checked_too(path):
    solve_with_learner(BaggingClassifier(n_estimators=2)).save(path)
    document = json.loads(path.read_text())
    content = base64.b64decode(document["rule"]["skops"])
    models = skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))
    models[1][0].estimators_[1].tree_.children_left[0] = 10**6
    document["rule"]["skops"] = base64.b64encode(skops.io.dumps(models)).decode()
    write_with_checksum(document, path)
    with pytest.raises(fo.DataError, match="out of range"):
        fo.load(path)


@pytest.mark.parametrize(
    "solve",
    [
        lambda: solve_with_learner(
            make_pipeline(FunctionTransformer(lambda x: x), LogisticRegression())
        ),
        lambda: solve_spec(
            fo.Classification("score"),
            fo.accuracy,
            fo.individual_fairness("bid", lambda a, b: abs(a[0] - b[0])),
            data=generate_golden_people(10),
        ),
    ],
    ids=["lambda", "metric"],
)
def test_failed_save_preserves_the_old_file(solve, path):
    path.write_text("old")
    with pytest.raises(fo.SpecError, match=r"cannot save|holds no code"):
        solve().save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reformatted_file_still_loads(encoding, path):
    expected = record_decisions(
        save_and_load(get_solution("thresholds"), path), generate_golden_people()
    )
    text = json.dumps(json.loads(path.read_bytes()), indent="\t", sort_keys=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert record_decisions(fo.load(path), generate_golden_people()) == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: b"", "damaged"),
        (lambda text: text[:-40], "damaged"),
        (lambda text: text.replace(b"0.", b"0.1", 1), "changed since it was saved"),
        (lambda text: text.replace(b'"version": ', b'"version": 9', 1), "Upgrade fairopt"),
        (lambda text: b"[1, 2]", "not a rule"),
        (lambda text: b"[" * 100_000, "damaged"),
        (lambda text: pickle.dumps({"format": "fairopt"}), "damaged"),
    ],
)
def test_damaged_or_newer_file_is_rejected(change, message, path):
    get_solution("thresholds").save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(fo.DataError, match=message):
        fo.load(path)


def test_file_past_the_limit_is_rejected(path, monkeypatch):
    get_solution("thresholds").save(path)
    monkeypatch.setattr(files, "MAX_SAVED_BYTES", 100)
    with pytest.raises(fo.DataError, match="is over"):
        fo.load(path)
    with pytest.raises(fo.SpecError, match="exceeds the limit"):
        get_solution("thresholds").save(path)


ODD_VALUES = [None, True, -1, 0, 1, 7, 2**70, 0.5, 1e308, "", "x", [], [[]], {}, {"type": "tuple"}]


def mutate_document(document, rng):
    """Return `document` with a random node of its rule replaced, deleted or duplicated."""
    document = copy.deepcopy(document)
    parent, key = document, "rule"
    while isinstance(part := parent[key], dict | list) and part and rng.random() < 0.85:
        keys = list(part) if isinstance(part, dict) else range(len(part))
        parent, key = part, keys[rng.integers(len(keys))]
    move = rng.integers(4)
    if move == 0:
        del parent[key]
    elif move == 1 and isinstance(parent, list):
        parent.append(parent[key])
    else:
        parent[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
    return document


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Trying to unpickle estimator")
@pytest.mark.parametrize(
    "file", sorted(SAVED_DIRECTORY.glob("v1/*.json")), ids=lambda file: file.stem
)
def test_mutated_document_gives_a_valid_rule_or_a_clear_error(file, path):
    document, rng = json.loads(file.read_bytes()), np.random.default_rng(0)
    people, refused = pd.read_csv(file.with_name("people.csv")), 0
    for _ in range(80):
        write_with_checksum(mutate_document(document, rng), path)
        try:
            loaded = fo.load(path)
            repr(loaded), record_decisions(loaded, people)
        except fo.DataError, fo.SpecError:
            refused += 1
    assert refused > 40
