"""Messages that carry the parameters that they name as data."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Any, Self


@dataclass(frozen=True)
class Parameter:
    """A keyword parameter that a message names, with the value that it shows, if any."""

    name: str
    value: Any = ...

    def __str__(self) -> str:
        return f"{self.name}=" if self.value is ... else f"{self.name}={self.value!r}"


type MessageParts = tuple[str | Parameter, ...]
type Text = str | Template


class Message(str):
    """A `str` that keeps each `Parameter` as data, so that the command can print it as an option.

    Build one from a template string, as in `Message(t"Raise {Parameter('time_limit')}.")`. An
    interpolated template, message or exception keeps its own parameters.
    """

    parts: MessageParts

    def __new__(cls, text: Text | MessageParts = "") -> Self:
        parts = text if isinstance(text, tuple) else tuple(_iterate_parts(text))
        message = super().__new__(cls, "".join(map(str, parts)))
        message.parts = parts
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (self.parts,)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters in the text, in order and without repeats."""
        return tuple(dict.fromkeys(part.name for part in self.parts if isinstance(part, Parameter)))

    def collapse_whitespace(self) -> Message:
        """Return the text on one line, for a table cell."""
        parts = (re.sub(r"\s+", " ", p) if isinstance(p, str) else p for p in self.parts)
        return Message(tuple(parts))

    def format_parameters(self, format_parameter: Callable[[Parameter], str]) -> str:
        """Return the text with each parameter written by `format_parameter`."""
        return "".join(
            part if isinstance(part, str) else format_parameter(part) for part in self.parts
        )


class Note(Message):
    """A remark on a result: a `str` with a `code` that is independent of the wording."""

    code: str

    def __new__(cls, code: str, text: Text | MessageParts) -> Self:
        note = super().__new__(cls, text)
        note.code = code
        return note

    def __reduce__(self) -> tuple[Any, ...]:
        return Note, (self.code, self.parts)


def join_messages(texts: Iterable[Text], separator: str = " ") -> Message:
    """Join the nonempty `texts` as `str.join` does, keeping their parameters."""
    messages = filter(None, map(Message, texts))
    return Message(tuple(part for message in messages for part in (separator, *message.parts))[1:])


def _iterate_parts(value: object) -> Iterator[str | Parameter]:
    match value:
        case Parameter():
            yield value
        case Message():
            yield from value.parts
        case Template():
            for part in value:
                yield from _iterate_parts(part)
        case Interpolation(inner, _, None, ""):
            yield from _iterate_parts(inner)
        case Interpolation(inner, _, conversion, format_spec):
            yield format(convert(inner, conversion), format_spec)
        case BaseException(args=(Message() as message,)):
            yield from message.parts
        case _:
            yield str(value)
