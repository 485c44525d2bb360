"""A rule's saved record, for use inside a pickle."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from fairopt.api.loading import decode_policy
from fairopt.api.monitoring import RuleMonitor
from fairopt.rules.rule import Rule
from fairopt.rules.serialization.document import DocumentRecord
from fairopt.rules.serialization.values import EMBEDDED_OBJECTS
from fairopt.rules.serialization.versions import FORMAT, VERSION, migrate_document
from fairopt.spec.serialization import Record, check_record_version


def build_embedded_record(
    encode_rule: Callable[[], Any], about: Mapping[str, Any], version: int
) -> Record:
    """Return a document of format `version`, whose values are indices into "objects"."""
    objects: list[Any] = []
    with EMBEDDED_OBJECTS.set(objects):
        rule = msgspec.to_builtins(encode_rule())
    document = {"format": FORMAT, "version": version, "about": dict(about), "in_words": []}
    return {"document": document | {"rule": rule}, "objects": objects}


def encode_embedded_rule(rule: Rule) -> Record:
    record = build_embedded_record(rule.encode_record, rule.about, VERSION)
    record["document"]["baseline"] = rule.encode_baseline()
    return record


def decode_embedded_rule(record: Record) -> Rule:
    document = record["document"]
    check_record_version(document["version"], VERSION)
    parsed = msgspec.convert(migrate_document(document), DocumentRecord)
    with EMBEDDED_OBJECTS.set(record["objects"]):
        rule = decode_policy(parsed.rule)
    assert isinstance(rule, Rule)
    rule.set_metadata(parsed.about)
    if parsed.baseline is not None:
        rule.set_monitor(RuleMonitor.from_record(parsed.baseline))
    return rule
