"""Errors and notes keep the parameters that they name as data."""

import copy
import pickle

import pytest

import fairopt as fo
from fairopt._util.messages import Message, Note, Parameter, join_messages

HINT = t"Raise {Parameter('time_limit')}."
DUPLICATORS = [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def format_as_options(message):
    return message.format_parameters(lambda parameter: f"--{parameter.name}")


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("seed"), "seed="),
        (Parameter("seed", None), "seed=None"),
        (Parameter("randomize", False), "randomize=False"),
        (Parameter("by", "race"), "by='race'"),
    ],
)
def test_parameter_prints_as_keyword_argument(parameter, expected):
    assert Message(t"{parameter}") == expected


@pytest.mark.parametrize("inner", [HINT, Message(HINT), Note("timeout", HINT), fo.TimeLimit(HINT)])
def test_nested_text_keeps_parameters(inner):
    middle = t"fold 2: {inner}"
    message = Message(t"With {Parameter('folds')}, {middle} {inner}")
    assert message == "With folds=, fold 2: Raise time_limit=. Raise time_limit=."
    assert message.parameters == ("folds", "time_limit")
    assert format_as_options(message) == (
        "With --folds, fold 2: Raise --time_limit. Raise --time_limit."
    )


def test_interpolation_matches_f_string():
    name, value, error = "é", 12345.678, KeyError("key")
    assert Message(t"{name!r:>5} {name!a} {value:,.1f} {value} {error} {{}}") == (
        f"{name!r:>5} {name!a} {value:,.1f} {value} {error} {{}}"
    )


def test_user_text_is_never_a_parameter():
    column = "time_limit="
    message = Message(t"column {column} is missing")
    assert message.parameters == ()
    assert format_as_options(message) == "column time_limit= is missing"


def test_join_skips_empty_texts_and_keeps_parameters():
    message = join_messages(["", "Timed out", t"", HINT], "; ")
    assert format_as_options(message) == "Timed out; Raise --time_limit."
    assert join_messages([]) == ""


@pytest.mark.parametrize("duplicate", DUPLICATORS)
def test_note_survives_copying_and_pickling(duplicate):
    note = duplicate(Note("timeout", HINT))
    assert (note, note.code, note.parameters) == ("Raise time_limit=.", "timeout", ("time_limit",))


@pytest.mark.parametrize("duplicate", DUPLICATORS)
@pytest.mark.parametrize(
    "error_type", [fo.SpecError, fo.DataError, fo.Infeasible, fo.TimeLimit, fo.SolverError]
)
def test_error_survives_copying_and_pickling(error_type, duplicate):
    error = duplicate(error_type(HINT))
    assert type(error) is error_type
    assert (str(error), error.parameters) == ("Raise time_limit=.", ("time_limit",))


def test_pickled_infeasible_keeps_conflict_and_repairs():
    original = fo.Infeasible(HINT, ["a", "b"], [{"a": 0.5}, {"b": None}], {"group": 0.25})
    error = pickle.loads(pickle.dumps(original))
    assert error.conflict == ["a", "b"]
    assert error.repairs == [{"a": 0.5}, {"b": None}]
    assert error.out_of_reach == {"group": 0.25}


def test_argument_validation_reports_the_parameter():
    with pytest.raises(fo.SpecError, match="within= must be at least 0") as caught:
        fo.demographic_parity("race", within=-1)
    assert caught.value.parameters == ("within",)
