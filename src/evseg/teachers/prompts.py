"""What tells SAM which object is meant, and the JSON that holds it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from evseg.core.errors import InputError

SAM = "facebook/sam2.1-hiera-tiny"
Box = tuple[float, float, float, float]
Point = Annotated[tuple[float, ...], msgspec.Meta(min_length=2, max_length=3)]
_EXAMPLE = '[{"frame": 5, "label": "cup", "box": [left, top, right, bottom], "points": [[x, y]]}]'


class Prompt(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One object on one frame. A point is (x, y) on the object, or (x, y, 0) beside it."""

    frame: int
    label: str | int
    box: Box | None = None
    points: tuple[Point, ...] | None = None

    def check(self, frames: int, width: int, height: int) -> None:
        where = f"The prompt for {self.label!r} on frame {self.frame}"
        if not 0 <= self.frame < frames:
            raise InputError(f"{where} has no frame. Frames count from 0 to {frames - 1}.")
        if not self.box and not any(map(is_positive, self.points or ())):
            raise InputError(f"{where} has neither a box nor a point on the object. Give it one.")
        left, top, right, bottom = self.box or (0, 0, width, height)
        if not (min(right, width) - max(left, 0) >= 1 and min(bottom, height) - max(top, 0) >= 1):
            raise InputError(
                f"{where} has a box that covers nothing of the {width}×{height} frame. "
                "Write it as [left, top, right, bottom], in pixels."
            )
        if not all(0 <= x <= width and 0 <= y <= height for x, y, *_ in self.points or ()):
            raise InputError(
                f"{where} has a point outside the {width}×{height} frame. Write [x, y] in pixels."
            )


def is_positive(point: Point) -> bool:
    return len(point) == 2 or point[2] > 0


def read_prompts(source: str | Path | Sequence[dict[str, Any]]) -> list[Prompt]:
    """From a JSON file, or from what it would hold."""
    name = source if isinstance(source, str | Path) else "prompts"
    try:
        if isinstance(source, str | Path):
            content = Path(source).read_bytes()
            text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
            source = msgspec.json.decode(text)
        prompts = msgspec.convert(source, list[Prompt], strict=False)
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the name.") from None
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(f"{name}: {error}. Write a JSON list such as {_EXAMPLE}.") from error
    if not prompts:
        raise InputError(f"{name} holds no prompt. Write a JSON list such as {_EXAMPLE}.")
    return prompts
