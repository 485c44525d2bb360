"""The envelope of a saved file: format, version, metadata and checksum around one record."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from fairopt._util.atomic_write import open_atomic_writer
from fairopt._util.size_limits import MAX_SAVED_BYTES
from fairopt.errors import DataError, SpecError
from fairopt.rules.serialization.schema import Record
from fairopt.rules.serialization.versions import FORMAT, VERSION, migrate_document

_MAX_DESCRIPTION_LINES = 200
_NUMBER_LIST = re.compile(r"\[\n[-+\d.e,\s]+\]")  # a JSON string holds no raw line break


class DocumentRecord(Record):
    """`rule` is the policy's tagged record. `about` and `in_words` never affect a decision.

    `baseline` holds a rule's spec as records, for `Rule.check_requirements`.
    """

    format: str
    version: int
    about: dict[str, Any]
    in_words: list[str]
    rule: Any
    baseline: Any = None


def write_document(
    path: str | PathLike[str],
    record: Record,
    about: Mapping[str, Any],
    description: Sequence[str],
    baseline: Any,
) -> None:
    """Write `record` in an envelope, replacing `path` atomically."""
    lines = list(description[:_MAX_DESCRIPTION_LINES])
    document = msgspec.to_builtins(
        DocumentRecord(FORMAT, VERSION, dict(about), lines, record, baseline)
    )
    document["sha256"] = _compute_checksum(document)
    text = json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)
    text = _NUMBER_LIST.sub(lambda match: f"[{' '.join(match[0][1:-1].split())}]", text)
    if len(text.encode()) >= MAX_SAVED_BYTES:
        raise SpecError(
            f"this rule exceeds the limit of {MAX_SAVED_BYTES // 10**6} MB for a saved file. Use "
            "a smaller model or fewer cells."
        )
    with open_atomic_writer(path) as file:
        file.write(f"{text}\n")


def read_document(path: Path) -> DocumentRecord:
    """Read the envelope, verify its checksum and migrate it to `VERSION`."""
    with path.open("rb") as file:
        content = file.read(MAX_SAVED_BYTES + 1)
    if len(content) > MAX_SAVED_BYTES:
        raise DataError(
            f"{path.name!r} is over {MAX_SAVED_BYTES // 10**6} MB, so it is not a saved rule."
        )
    with translate_decode_errors(path):
        document = json.loads(content)
        _validate_envelope(document, path.name)
        del document["sha256"]
        return msgspec.convert(migrate_document(document), DocumentRecord)


@contextmanager
def translate_decode_errors(path: Path) -> Iterator[None]:
    """Raise a `DataError` that names `path` for any error that a malformed record causes."""
    try:
        yield
    except DataError, SpecError:
        raise
    except (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.MsgspecError) as error:
        raise DataError(
            f"{path.name!r} is damaged, or is not a saved rule: {error}. Restore it from a copy, "
            "or solve and save again."
        ) from error


def _validate_envelope(document: Any, file_name: str) -> None:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise DataError(
            f"{file_name!r} is not a rule that fairopt saved. Pass a file written by rule.save."
        )
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise DataError(
            f"{file_name!r} has format version {version}, and this release reads up to {VERSION}. "
            "Upgrade fairopt."
        )
    content = {key: value for key, value in document.items() if key != "sha256"}
    if document.get("sha256") != _compute_checksum(content):
        raise ValueError("its checksum does not match, so it has changed since it was saved")
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version")


def _compute_checksum(document: dict[str, Any]) -> str:
    """Hash canonical JSON, so that indentation, line endings and encoding have no effect."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()
