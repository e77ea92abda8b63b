"""Dataclasses of settings from JSON or TOML values. msgspec checks them, and the messages are made here."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from typing import Annotated, Any, TypeVar, get_origin, get_type_hints

import msgspec
from msgspec import inspect

from evseg.core.errors import InputError, unknown_name

Settings = TypeVar("Settings")
Count = Annotated[int, msgspec.Meta(ge=1, le=10**9)]


def from_mapping(settings: type[Settings], values: Mapping[str, Any], kind: str) -> Settings:
    """`kind` names one of the values in messages, as in "kwyaf option". A list of one needs no brackets."""
    hints, converted = get_type_hints(settings, include_extras=True), dict[str, Any]()
    for name, value in plain(values).items():
        if (hint := hints.get(name)) is None:
            raise unknown_name(kind, name, hints)
        if isinstance(hint, type) and is_dataclass(hint) and isinstance(value, dict):
            converted[name] = from_mapping(hint, value, kind)  # msgspec would pass over a misspelt key.
            continue
        given = (
            [value] if get_origin(hint) in (tuple, list, Sequence) and not isinstance(value, list) else value
        )
        try:
            converted[name] = msgspec.convert(given, hint, strict=False, dec_hook=lambda cls, text: cls(text))
        except msgspec.ValidationError as error:
            wanted = _in_words(inspect.type_info(hint)) or f"another value: {error}"
            raise InputError(f"The {kind} {name} is {value!r}, but takes {wanted}.") from None
    try:
        return settings(**converted)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {kind}s cannot be used: {error}.") from error


def plain(value: Any) -> Any:
    """As it would come back from JSON. NumPy's values become numbers, and paths text."""
    builtins = msgspec.to_builtins(value, enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else str(v))
    return json.loads(json.dumps(builtins))


def _in_words(wanted: inspect.Type) -> str:
    match wanted:
        case inspect.UnionType(types):
            return " or ".join(filter(None, map(_in_words, types)))
        case inspect.LiteralType(values):
            return " or ".join(map(repr, values))
        case inspect.IntType(ge=low, le=high) | inspect.FloatType(ge=low, le=high):
            limits = "" if low is None or high is None else f" from {low:g} to {high:g}"
            return ("a whole number" if isinstance(wanted, inspect.IntType) else "a number") + limits
        case inspect.TupleType(items):
            return f"a list of {len(items)} values: {', '.join(dict.fromkeys(map(_in_words, items)))}"
        case inspect.CollectionType(item):
            return f"a list, each item {_in_words(item) or 'valid'}"
    return {inspect.BoolType: "true or false", inspect.StrType: "text", inspect.DictType: "a table"}.get(
        type(wanted), ""
    )
