"""Encoding of specs, measures and requirements as records that name no class or module.

A record is a dict whose "type" is a tag declared with `register_record`. Tags and record keys are
stored in users' pickles and never change; the classes and attributes that they map to may. A new
field needs a default, which then applies to earlier records.

A tag is known once its class is imported, so decode stored data through `fairopt.api.spec_records`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from fairopt.errors import DataError, SpecError
from fairopt.spec.proxy_groups import ProxyAxis
from fairopt.spec.validation import set_fields

SPEC_RECORD_VERSION = 1

type Record = dict[str, Any]


@dataclass(frozen=True)
class RecordType:
    """A class, and the attribute that each record key is stored in."""

    cls: type
    attributes: Mapping[str, str]


RECORD_TYPES: dict[str, RecordType] = {}
_TAGS: dict[type, str] = {}
_CONSTANTS: dict[str, Enum] = {}
_CONSTANT_NAMES: dict[Enum, str] = {}
_MAPPING_TYPES: Mapping[str, type] = {"dict": dict, "frozendict": frozendict}


def register_record[T](tag: str, /, **attributes: str) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that makes instances pickle as records of type `tag`.

    `attributes` maps each record key to the attribute that holds its value.
    """

    def register_class(cls: type[T]) -> type[T]:
        RECORD_TYPES[tag] = RecordType(cls, attributes)
        _TAGS[cls] = tag
        # Without __copy__, copy.copy would call __reduce__ and rebuild every nested object.
        for name, method in (("__reduce__", _reduce_to_record), ("__copy__", _copy_fields)):
            setattr(cls, name, method)
        return cls

    return register_class


def register_constants[E: Enum](**members: str) -> Callable[[type[E]], type[E]]:
    """Return an enum decorator. `members` maps each stored name to the name of a member."""

    def register_enum(cls: type[E]) -> type[E]:
        for stored_name, member_name in members.items():
            _CONSTANTS[stored_name] = cls[member_name]
            _CONSTANT_NAMES[cls[member_name]] = stored_name
        return cls

    return register_enum


def _copy_fields(value: object) -> object:
    duplicate = object.__new__(type(value))
    set_fields(duplicate, **vars(value))
    return duplicate


def encode_containers(value: Any, encode_item: Callable[[Any], Any]) -> Any:
    """Apply `encode_item` within a list, tuple or mapping. Return any other value unchanged."""
    if type(value) in (list, tuple):
        return type(value)(map(encode_item, value))
    if type(value) in _MAPPING_TYPES.values():
        items = [(key, encode_item(item)) for key, item in value.items()]
        return {"type": type(value).__name__, "items": items}
    return value


def encode_spec_value(value: Any) -> Any:
    """Replace each spec object in `value` by its record. Users' own objects stay as they are."""
    if tag := _TAGS.get(type(value)):
        attributes = RECORD_TYPES[tag].attributes.items()
        return {"type": tag} | {k: encode_spec_value(getattr(value, a)) for k, a in attributes}
    if isinstance(value, ProxyAxis):
        return {"type": "proxy_axis", "items": value.list_items()}
    if isinstance(value, Enum) and value in _CONSTANT_NAMES:
        return {"type": "constant", "name": _CONSTANT_NAMES[value]}
    return encode_containers(value, encode_spec_value)


def decode_spec_value(encoded: Any) -> Any:
    """Invert `encode_spec_value`."""
    if type(encoded) in (list, tuple):
        return type(encoded)(map(decode_spec_value, encoded))
    if type(encoded) is not dict:
        return encoded
    tag = encoded["type"]
    if tag == "constant":
        return _CONSTANTS[encoded["name"]]
    if tag == "proxy_axis":
        return ProxyAxis(dict(encoded["items"]))
    if tag in _MAPPING_TYPES:
        return _MAPPING_TYPES[tag]((key, decode_spec_value(item)) for key, item in encoded["items"])
    record_type = RECORD_TYPES[tag]
    fields = {record_type.attributes[k]: v for k, v in encoded.items() if k != "type"}
    # The fields were validated when first constructed, and constructors may transform them.
    instance: object = object.__new__(record_type.cls)
    set_fields(instance, **{name: decode_spec_value(field) for name, field in fields.items()})
    return instance


def check_record_version(version: int, supported_version: int) -> None:
    if version > supported_version:
        raise DataError(
            f"the pickle has record version {version}, and this release reads up to "
            f"{supported_version}. Upgrade fairopt."
        )


def _reduce_to_record(value: object) -> tuple[Any, ...]:
    if type(value) not in _TAGS:
        raise SpecError(f"{type(value).__name__} cannot be pickled without @register_record.")
    return unpickle_spec_value, (SPEC_RECORD_VERSION, encode_spec_value(value))


def unpickle_spec_value(version: int, encoded: Any) -> Any:
    check_record_version(version, SPEC_RECORD_VERSION)
    return decode_spec_value(encoded)


# Pickles refer to this function as fairopt._unpickle_spec_value, wherever it is defined.
unpickle_spec_value.__module__, unpickle_spec_value.__qualname__ = "fairopt", "_unpickle_spec_value"
