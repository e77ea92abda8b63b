"""Dataclasses of settings from JSON or TOML values, with their names and types checked."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from evseg.core.errors import InputError, unknown_name

Settings = TypeVar("Settings")


def from_mapping(settings: type[Settings], values: Mapping[str, Any], kind: str) -> Settings:
    """`kind` names one of the values in messages, as in "kwyaf option". Lists become tuples."""
    types = get_type_hints(settings)
    checked = {}
    for name, value in values.items():
        if name not in types:
            raise unknown_name(kind, name, types)
        try:
            checked[name] = _as_type(types[name], value, kind)
        except (TypeError, ValueError):
            raise InputError(f"The {kind} {name} takes {_describe(types[name])}, not {value!r}.") from None
    return settings(**checked)


def _as_type(wanted: Any, value: Any, kind: str) -> Any:
    origin, parts = get_origin(wanted), get_args(wanted)
    if origin in (Union, UnionType):
        for part in parts:
            try:
                return _as_type(part, value, kind)
            except (TypeError, ValueError):
                continue
    elif origin is Literal:
        if value in parts:
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            parts = parts[:1] * len(value) if parts[-1] is ... else parts
            return tuple(_as_type(part, item, kind) for part, item in zip(parts, value, strict=True))
    elif isinstance(wanted, type) and is_dataclass(wanted) and isinstance(value, Mapping):
        return from_mapping(wanted, value, kind)
    elif wanted is float and type(value) is int:
        return float(value)
    elif wanted is Any or (isinstance(value, origin or wanted) and (wanted, type(value)) != (int, bool)):
        return value
    raise TypeError


def _describe(wanted: Any) -> str:
    if get_origin(wanted) is Literal:
        return " or ".join(map(repr, get_args(wanted)))
    words = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
    return words.get(wanted, str(wanted))
