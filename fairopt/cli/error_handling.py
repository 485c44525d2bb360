"""Conversion of library errors, notes and warnings to command-line messages and exit codes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from fairopt._util.formatting import escape_control_characters
from fairopt._util.messages import Message, Note, Parameter
from fairopt.errors import DataError, Infeasible, SolverError, SpecError, TimeLimit

EXIT_CODES: frozendict[type[Exception], int] = frozendict(
    {SolverError: 1, OSError: 2, DataError: 2, SpecError: 2, Infeasible: 3, TimeLimit: 4}
)


def format_for_command(message: Exception | str) -> str:
    """Return `message` with each `Parameter` written as the current command's option."""
    return Message(t"{message}").format_parameters(_format_parameter)


def format_notes_in_place(notes: list[Any]) -> None:
    """Apply `format_for_command` to the `notes` of a result, before it is printed."""
    for index, note in enumerate(notes):
        if isinstance(note, Note):
            notes[index] = Note(note.code, format_for_command(note))


def _format_parameter(parameter: Parameter) -> str:
    """Return the option for `parameter`, or its Python syntax if the command has none."""
    options = click.get_current_context().command.params
    option = next((option for option in options if option.name == parameter.name), None)
    if not isinstance(option, click.Option) or parameter.value is False:
        return str(parameter)
    name = option.opts[-1]
    if option.is_flag or parameter.value is ...:
        return name
    if isinstance(parameter.value, tuple):  # a range
        return f"{name} {'-'.join(map(str, parameter.value))}"
    values = parameter.value if isinstance(parameter.value, list) else [parameter.value]
    return " ".join(f"{name} {value!r}" for value in values)


@contextmanager
def attach_file_name(path: Path | None) -> Iterator[None]:
    """Prefix each DataError with `path`, for commands that read several files."""
    try:
        yield
    except DataError as error:
        if path is None or str(error).startswith(repr(path.name)):
            raise
        raise DataError(t"in {path}, {error}") from None


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    click.echo(escape_control_characters(f"Warning: {format_for_command(message)}"), err=True)


@contextmanager
def report_errors() -> Iterator[None]:
    """Print warnings and expected errors to stderr, and exit with the error's code."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _print_warning
            yield
    except BrokenPipeError:  # for example after `| head`; click exits without a message
        raise
    except tuple(EXIT_CODES) as error:
        message = f"Error: {format_for_command(error)}"
        # Infeasible lists one repair per line. Other line breaks come from the data.
        lines = message.split("\n") if isinstance(error, Infeasible) else [message]
        click.echo("\n".join(map(escape_control_characters, lines)), err=True)
        exit_code = next(code for type_, code in EXIT_CODES.items() if isinstance(error, type_))
        raise click.exceptions.Exit(exit_code) from None
