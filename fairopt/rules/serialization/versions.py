"""The format's version and the migrations from earlier versions.

A change to any record that an earlier release could misread needs a new `VERSION`, an entry in
`MIGRATIONS` and new files in tests/saved.
"""

from collections.abc import Callable
from typing import Any

FORMAT = "fairopt"
VERSION = 2
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: lambda document: {**document, "version": 2},  # version 2 adds only optional fields
}
"""For each earlier version, the function that converts a document to the next version."""


def migrate_document(document: dict[str, Any]) -> dict[str, Any]:
    """Convert `document` from its own version to `VERSION`."""
    for version in range(document["version"], VERSION):
        document = MIGRATIONS[version](document)
    return document
