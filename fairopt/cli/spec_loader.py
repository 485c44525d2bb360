"""Loading of a spec from a Python file."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import fairopt as fo
from fairopt._util.formatting import format_list
from fairopt.errors import DataError, SpecError


def load_spec(path: Path) -> fo.Spec:
    """Execute `path`, not as `__main__`, and return its `spec`. Its output goes to stderr."""
    if path.suffix.lower() != ".py":
        raise SpecError(f"{path.name!r} is not a Python file. Give the spec first, then the data.")
    directory = str(path.resolve().parent)
    sys.path.insert(0, directory)
    try:
        with redirect_stdout(sys.stderr):
            namespace = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise SpecError(_describe_error(path, error)) from None
    finally:
        sys.path.remove(directory)
    if "spec" not in namespace:
        spec_names = [name for name, value in namespace.items() if isinstance(value, fo.Spec)]
        hint = (
            f"Rename {format_list(spec_names)}."
            if len(spec_names) == 1
            else "Add spec = fo.Spec(...)."
        )
        raise SpecError(f"{path.name!r} defines no `spec` at its top level. {hint}")
    if not isinstance(spec := namespace["spec"], fo.Spec):
        raise SpecError(
            f"`spec` in {path.name!r} is a {type(spec).__name__}. Make it a fo.Spec(...)."
        )
    return spec


@contextmanager
def report_spec_errors(path: Path) -> Iterator[None]:
    """Add the line number to errors raised by callbacks defined in `path`, such as a metric."""
    try:
        yield
    except Exception as error:
        if not _find_error_lines(path, error):
            raise
        raise SpecError(_describe_error(path, error)) from None


def _find_error_lines(path: Path, error: BaseException) -> list[int | None]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame.lineno for frame in frames if frame.filename == str(path)]


def _describe_error(path: Path, error: BaseException) -> str:
    lines, cause = _find_error_lines(path, error), str(error)
    if isinstance(error, SyntaxError) and not lines:
        lines, cause = [error.lineno], error.msg
    if not isinstance(error, SpecError | DataError):
        cause = f"{type(error).__name__}: {cause}"
    return f"{path}, line {lines[-1]}: {cause}" if lines and lines[-1] else f"{path}: {cause}"
