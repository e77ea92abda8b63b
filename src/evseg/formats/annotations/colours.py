"""Which id each colour of a mask stands for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from evseg.core.errors import InputError
from evseg.core.events import UNKNOWN
from evseg.core.palette import Colour
from evseg.formats.annotations.export import ExportFile

BLACK = (0, 0, 0)
ESD_1_COLOURS: tuple[Colour, ...] = (
    *(BLACK, (51, 221, 255), (250, 50, 83), (52, 209, 183), (255, 0, 124), (255, 96, 55)),
    *((221, 255, 51), (36, 179, 83), (184, 61, 245), (102, 255, 102), (255, 204, 51)),
)
ESD_2_COLOURS: tuple[Colour, ...] = (
    *(BLACK, (240, 120, 240), (42, 125, 209), (178, 80, 80), (204, 51, 102), (204, 153, 51)),
)
_ESD_SECOND_TENTH: dict[Colour, int] = {(50, 183, 250): 10}
_REMEDY = "Repaint it, or list each object as `name:R,G,B::` in a labelmap.txt beside the masks."


@dataclass(frozen=True)
class Legend:
    """The ids of colours and, for one-channel masks that index a label map, of its lines."""

    ids: Mapping[Colour, int]
    classes: tuple[str, ...] = ()
    line_ids: tuple[int, ...] = ()

    def id_of(self, colour: Colour, source: object) -> int:
        if colour not in self.ids:
            raise InputError(f"{source} has the unknown colour {colour}. {_REMEDY}")
        return self.ids[colour]


def read_labelmap(file: ExportFile) -> Legend:
    """CVAT's `name:R,G,B:parts:actions` lines."""
    lines = enumerate(file.read().decode("utf-8-sig", "replace").splitlines(), 1)
    labels = [_labelmap_line(line, f"{file}, line {n}") for n, line in lines if line.strip()[:1] not in "#"]
    classes = number_labels(name for name, _ in labels)
    require_few(len(classes), file)
    line_ids = tuple(label_id(name, classes) for name, _ in labels)
    ids: dict[Colour, int] = {}
    for (name, colour), line_id in zip(labels, line_ids, strict=True):
        if ids.setdefault(colour, line_id) != line_id:
            raise InputError(f"{file}: {name!r} has another label's colour, {colour}. Give each its own.")
    return Legend({BLACK: 0} | ids, tuple(classes), line_ids)


def number_labels(labels: Iterable[str]) -> list[str]:
    """The name of each id. Background is 0, and the others count up, unless all are named by their ids."""
    names = [name for name in dict.fromkeys(labels) if name.lower() != "background"]
    numbers = {int(name): name for name in names if name.isdecimal() and 0 < int(name) < UNKNOWN}
    if names and len(numbers) == len(names):  # CVAT lists them as text sorts them: 1, 10, 2.
        names = [numbers.get(number, str(number)) for number in range(1, max(numbers) + 1)]
    return ["background", *names]


def label_id(name: str, classes: Sequence[str]) -> int:
    return 0 if name.lower() == "background" else classes.index(name)


def guess_legend(seen: Mapping[Colour, ExportFile], solid: set[Colour]) -> Legend:
    """Ids for the colours `seen` in masks without a label map. The `solid` ones fill an area somewhere."""
    if all(r == g == b for r, g, b in seen):
        return Legend({colour: colour[0] for colour in seen})
    objects = sorted(seen.keys() - {BLACK})
    for palette in (_numbered(ESD_1_COLOURS) | _ESD_SECOND_TENTH, _numbered(ESD_2_COLOURS), _voc_palette()):
        if 2 * sum(colour in palette for colour in objects) > len(objects):
            legend = Legend(palette)
            return Legend({colour: legend.id_of(colour, file) for colour, file in seen.items()})
    for colour in objects:
        if colour not in solid:
            raise InputError(
                f"{seen[colour]} has the unknown colour {colour} on scattered pixels only. Save masks "
                "without smoothing, resizing or JPEG compression."
            )
    if BLACK not in seen:
        raise InputError(f"{seen[objects[0]]}: no colour is black, so the background is unknown. {_REMEDY}")
    require_few(len(seen), seen[objects[-1]])
    # Another capture may show other colours. Naming the ids lets a dataset notice if theirs disagree.
    return Legend(_numbered((BLACK, *objects)), ("background", *(f"#{bytes(rgb).hex()}" for rgb in objects)))


def require_few(ids: int, source: object) -> None:
    if ids > UNKNOWN:
        raise InputError(f"{source}: there are {ids - 1} objects, but at most {UNKNOWN - 1} fit. Merge some.")


def _labelmap_line(line: str, where: str) -> tuple[str, Colour]:
    try:
        name, colour, *_ = line.split(":")
        red, green, blue = map(int, colour.split(","))
    except ValueError:
        raise InputError(f"{where}: found {line[:60]!r}. Write each label as `name:R,G,B::`.") from None
    return name.strip(), (red, green, blue)


def _numbered(colours: tuple[Colour, ...]) -> dict[Colour, int]:
    return {colour: index for index, colour in enumerate(colours)}


def _voc_palette() -> dict[Colour, int]:
    """Pascal VOC deals an id's bits out to red, green and blue in turn, from the top bit down."""

    def channel(bits: int) -> int:
        return sum((bits >> 3 * place & 1) << 7 - place for place in range(3))

    return {(channel(i), channel(i >> 1), channel(i >> 2)): i for i in range(256)}
