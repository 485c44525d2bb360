"""Options for reading a file. `fairopt --help` imports this module, so it must not load NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for settings that the reader otherwise infers from the file.

    Attributes
    ----------
    column_names : tuple of str
        The names of all columns, for a file without a header.
    encoding : str or None
        The codec of a text file.
    sheet : str or None
        The worksheet of a workbook.
    sheet_option : str
        The command-line option that sets `sheet`, for error messages.
    notify : callable
        Receives a message about each inferred setting that the user should check.
    """

    column_names: tuple[str, ...] = ()
    encoding: str | None = None
    sheet: str | None = None
    sheet_option: str = "--sheet"
    notify: Callable[[str], None] = field(default=lambda _: None, compare=False)


DEFAULT_READ_OPTIONS = ReadOptions()
