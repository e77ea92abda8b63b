"""Finding a class by name: one of evseg's, an installed entry point, or `module:Class`."""

import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from evseg.core.errors import InputError, unknown_name


def installed(group: str) -> dict[str, str]:
    """The `module:Class` of each entry point in a group such as "evseg.losses". Nothing is imported."""
    return {point.name: point.value for point in entry_points(group=group)}


def find_class(kind: str, name: str, built_in: Mapping[str, str], group: str, base: type) -> Any:
    """The subclass of `base` that `name` stands for. A `module:Class` must come from the user."""
    if name in built_in:
        return resolve_name(built_in[name])
    if ":" not in name and name not in (known := installed(group)):
        raise unknown_name(kind, name, {**known, **built_in})
    if ":" in name and (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # Unlike `python`, a console script does not search the current folder.
    try:
        found = resolve_name(name if ":" in name else known[name])
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import the {kind} {name}: {error}. Write it as module:Class, for a module that is "
            "installed, on PYTHONPATH or in the current folder."
        ) from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"The {kind} {name} must be a subclass of {base.__module__}.{base.__name__}.")
    return found


def class_name(value: Any) -> Any:
    """`module:Class` for a class. Anything else stays as it is."""
    return f"{value.__module__}:{value.__qualname__}" if isinstance(value, type) else value
