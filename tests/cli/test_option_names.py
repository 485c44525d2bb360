"""Messages name keyword parameters as data, which the command prints as its options."""

import ast
import re
from pathlib import Path

import click
import pytest

import fairopt
from fairopt._util.messages import Message, Note, Parameter
from fairopt.cli.error_handling import attach_file_name, format_for_command, format_notes_in_place
from fairopt.cli.main import main
from fairopt.errors import DataError

PACKAGE_DIRECTORY = Path(fairopt.__file__).parent
OPTION_NAMES = {
    parameter.name
    for command in main.commands.values()
    for parameter in command.params
    if isinstance(parameter, click.Option)
}
KEYWORD_PATTERN = re.compile(rf"(?<![\w'])({'|'.join(sorted(OPTION_NAMES))})=")
# Keywords inside a call, as in fo.Selection(size=2), are Python code and not options.
CALL_PATTERN = re.compile(r"\w\([^()]*\)?")


def format_in_command(command_name, message):
    with click.Context(main.commands[command_name]):
        return format_for_command(message)


def is_message_node(node):
    return isinstance(node, ast.Raise) or (
        isinstance(node, ast.Call)
        and re.fullmatch(r"Note|Message|warnings\.warn|.*notes\.append", ast.unparse(node.func))
    )


def iterate_literal_texts(node):
    """Yield each string under `node`, with a placeholder for each interpolation."""
    if isinstance(node, ast.JoinedStr | ast.TemplateStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "_" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    else:
        for child in ast.iter_child_nodes(node):
            yield from iterate_literal_texts(child)


def find_plain_keywords(source):
    return {
        (node.lineno, keyword)
        for node in filter(is_message_node, ast.walk(ast.parse(source)))
        for text in iterate_literal_texts(node)
        for keyword in KEYWORD_PATTERN.findall(CALL_PATTERN.sub("", text))
    }


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('raise SpecError(f"{cause}. Raise time_limit=.")', {(1, "time_limit")}),
        ('Note("code", "Pass seed=7.")', {(1, "seed")}),
        ("raise SpecError(t\"Raise {Parameter('time_limit')}.\")", set()),
        ('raise SpecError("Write fo.Selection(size=2).")', set()),
    ],
)
def test_scan_finds_plain_keywords(source, expected):
    assert find_plain_keywords(source) == expected


def test_no_message_names_an_option_in_plain_text():
    violations = [
        f"{path.relative_to(PACKAGE_DIRECTORY)}:{line} {keyword}="
        for path in PACKAGE_DIRECTORY.rglob("*.py")
        if path.parent.name != "sklearn"  # no subcommand fits an estimator
        for line, keyword in find_plain_keywords(path.read_text("utf-8"))
    ]
    assert violations == []


@pytest.mark.parametrize(
    ("command_name", "parameter", "expected"),
    [
        ("solve", Parameter("time_limit"), "--time-limit"),
        ("solve", Parameter("randomize", True), "randomize=True"),
        ("divide", Parameter("randomize", True), "--randomize"),
        ("compare", Parameter("extended", True), "--all"),
        ("compare", Parameter("positive", "yes"), "--positive 'yes'"),
        ("audit", Parameter("min_size", 1), "--min-size 1"),
        ("decide", Parameter("trusted", ["a.B", "c.D"]), "--trusted 'a.B' --trusted 'c.D'"),
    ],
)
def test_parameters_are_printed_as_options(command_name, parameter, expected):
    text = t"Pass {parameter}."
    for message in (DataError(text), Note("code", text), UserWarning(Message(text))):
        assert format_in_command(command_name, message) == f"Pass {expected}."


def test_notes_are_formatted_and_keep_their_codes():
    notes = [Note("small_groups", t"Lower {Parameter('min_size')}.")]
    with click.Context(main.commands["audit"]):
        format_notes_in_place(notes)
    assert [(note.code, note) for note in notes] == [("small_groups", "Lower --min-size.")]


def test_data_that_resembles_a_keyword_is_unchanged():
    error = DataError("column 'a count=3' is missing.")
    assert format_in_command("solve", error) == str(error)


def test_attaching_a_file_name_keeps_parameters():
    with pytest.raises(DataError) as caught, attach_file_name(Path("a.csv")):
        raise DataError(t"pass {Parameter('count')}.")
    assert format_in_command("solve", caught.value) == "in a.csv, pass --count."
