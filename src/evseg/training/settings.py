"""Checking settings that people typed against the annotations of a dataclass."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from os import PathLike
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from evseg.core.errors import InputError, unknown_name

_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text", dict: "a table"}


@dataclass(frozen=True)
class Within:
    low: float
    high: float


def validated(settings: type, values: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """`values` as the types that the fields of `settings` declare. `kind` names such a field in messages."""
    hints, converted = get_type_hints(settings, include_extras=True), {}
    for name, value in values.items():
        if name not in hints:
            raise unknown_name(kind, name, hints)
        try:
            converted[name] = _convert(value, hints[name])
        except ValueError as wanted:
            raise InputError(f"The {kind} {name} is {value!r}, but takes {wanted}.") from None
    return converted


def _convert(value: Any, hint: Any) -> Any:
    """Raises ValueError with what was wanted."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Union, UnionType):
        return None if value is None and NoneType in parts else _convert(value, parts[0])
    if origin is Annotated:
        value, limits = _convert(value, parts[0]), parts[1]
        _require(limits.low <= value <= limits.high, f"{limits.low:g} to {limits.high:g}")
    elif origin is Literal:
        _require(value in parts, " or ".join(map(repr, parts)))
    elif origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        _require(parts[-1] is ... or len(items) == len(parts), f"a list of {len(parts)} values")
        return tuple(_convert(item, parts[0]) for item in items)
    elif origin in (int, float):
        number = isinstance(value, Real) and not isinstance(value, bool)
        _require(number and (origin is float or value % 1 == 0), _WANTED[origin])
        return origin(value)
    elif origin is str and isinstance(value, PathLike):
        return str(value)
    elif origin in _WANTED:
        _require(isinstance(value, origin), _WANTED[origin])
    return value


def _require(condition: bool, wanted: str) -> None:
    if not condition:
        raise ValueError(wanted)
