"""What goes wrong on the user's side, as opposed to a bug."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Input that cannot be used. The message names the file, the cause and the remedy."""


class InputWarning(UserWarning):
    """Input that is usable but not whole, such as a recording cut short."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt choice, with the nearest valid one."""
    choices = sorted(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(choices)}."
    return InputError(f"Unknown {kind} {name!r}. {hint}")


def printable(text: str) -> str:
    """Text from a user's file, without the control characters that would steer a terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)
