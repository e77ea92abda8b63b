"""Dataclasses of settings from JSON or TOML values, with their names, types and ranges checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from numbers import Real
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from evseg.core.errors import InputError, unknown_name

Settings = TypeVar("Settings")
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a table"}


@dataclass(frozen=True)
class Within:
    """The limits of an `Annotated` number."""

    low: float
    high: float


class _MismatchError(Exception):
    """Its message is what was wanted."""


def from_mapping(settings: type[Settings], values: Mapping[str, Any], kind: str) -> Settings:
    """`kind` names one of the values in messages, as in "kwyaf option". Lists become tuples."""
    hints, converted = get_type_hints(settings, include_extras=True), {}
    for name, value in values.items():
        if name not in hints:
            raise unknown_name(kind, name, hints)
        try:
            converted[name] = _convert(value, hints[name], kind)
        except _MismatchError as wanted:
            raise InputError(f"The {kind} {name} is {value!r}, but takes {wanted}.") from None
    return settings(**converted)


def _convert(value: Any, hint: Any, kind: str) -> Any:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in parts else _convert(value, parts[0], kind)
    if origin is Annotated:
        value, limits = _convert(value, parts[0], kind), parts[1]
        _require(limits.low <= value <= limits.high, f"{limits.low:g} to {limits.high:g}")
    elif origin is Literal:
        _require(value in parts, " or ".join(map(repr, parts)))
    elif origin in (tuple, Sequence):
        items = value if isinstance(value, list | tuple) else [value]
        any_length = origin is Sequence or parts[-1] is ...
        _require(any_length or len(items) == len(parts), f"a list of {len(parts)} values")
        return tuple(_convert(item, parts[0], kind) for item in items)
    elif origin in (int, float):
        number = isinstance(value, Real) and not isinstance(value, bool)
        _require(number and (origin is float or value % 1 == 0), _WANTED[origin])
        return origin(value)
    elif origin is str and isinstance(value, PathLike):
        return str(value)
    elif is_dataclass(origin):
        return from_mapping(hint, _convert(value, dict, kind), kind)
    else:
        _require(isinstance(value, origin), _WANTED[origin])
    return value


def _require(condition: bool, wanted: str) -> None:
    if not condition:
        raise _MismatchError(wanted)
