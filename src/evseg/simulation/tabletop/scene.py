"""A lit table with objects on it, as flat arrays that are ready to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from evseg.simulation.tabletop import paint
from evseg.simulation.tabletop.layout import CELL, CELLS, height_map
from evseg.simulation.tabletop.objects import Mesh

TABLE_TEXEL, TABLE_TEXELS = 0.0025, 768
"""The table's texture is TABLE_TEXELS squares of TABLE_TEXEL metres each way."""


@dataclass(frozen=True, eq=False)
class Light:
    """`direction` points at the lamp. `ambient` is the share of light that reaches the shadows."""

    direction: np.ndarray
    ambient: float
    softness: float

    @classmethod
    def random(cls, rng: Generator) -> "Light":
        direction = np.array([*rng.uniform(-0.8, 0.8, 2), 1])
        return cls(direction / np.linalg.norm(direction), rng.uniform(0.25, 0.85), 0.4 * 12 ** rng.random())


@dataclass(frozen=True, eq=False)
class TabletopScene:
    """Per triangle: world `corners` and `normals`, `texels` in the atlas, `gloss`, `instance` and `label`.

    `shadows` is a height map as the lamp sees it. `sway` is the sway of the last object, in metres.
    """

    corners: np.ndarray
    normals: np.ndarray
    texels: np.ndarray
    gloss: np.ndarray
    instance: np.ndarray
    label: np.ndarray
    textures: Sequence[np.ndarray]
    table: np.ndarray
    tint: np.ndarray
    light: Light
    shadows: np.ndarray
    sway: np.ndarray | None

    def corners_at(self, seconds: float) -> np.ndarray:
        if self.sway is None:
            return self.corners
        moves = self.instance == len(self.textures)
        return self.corners + moves[:, None, None] * self.sway * np.sin(2.5 * seconds)

    @cached_property
    def grey_atlas(self) -> np.ndarray:
        return _atlas(self.table, [cv2.cvtColor(texture, cv2.COLOR_RGB2GRAY) for texture in self.textures])

    @cached_property
    def colour_atlas(self) -> np.ndarray:
        return _atlas(self.table[..., None] * self.tint, self.textures)


def build_scene(
    items: Sequence[Mesh],
    labels: Sequence[int],
    poses: Sequence[np.ndarray],
    rng: Generator,
    table_contrast: float,
    moving: bool = False,
) -> TabletopScene:
    """Instances count from 1 in the order of `items`. If `moving`, the last sways above the others."""
    corners = [item.corners @ pose[:3, :3].T + pose[:3, 3] for item, pose in zip(items, poses, strict=True)]
    normals = [item.normals @ pose[:3, :3].T for item, pose in zip(items, poses, strict=True)]
    rows = TABLE_TEXELS + np.cumsum([0, *(len(item.texture) for item in items[:-1])])
    texels = [item.texels + np.array([0, row]) for item, row in zip(items, rows, strict=True)]
    sizes = [len(part) for part in corners]
    still = np.concatenate([np.empty((0, 3, 3)), *corners[: len(items) - moving]])
    if moving:
        corners[-1][..., 2] += still[..., 2].max(initial=0) - corners[-1][..., 2].min()
    light, heading = Light.random(rng), rng.uniform(0, 2 * np.pi)
    shadows = height_map(still - still[..., 2:] * (light.direction / light.direction[2]) * (1, 1, 0))
    shadows *= rng.random() < 0.75  # some rooms are lit from all sides
    return TabletopScene(
        corners=np.concatenate(corners),
        normals=np.concatenate(normals, dtype=np.float32),
        texels=np.concatenate(texels, dtype=np.float32),
        gloss=np.repeat(np.array([item.gloss for item in items], np.float32), sizes),
        instance=np.repeat(np.arange(1, len(items) + 1, dtype=np.uint16), sizes),
        label=np.repeat(np.array(labels, np.uint8), sizes),
        textures=[item.texture for item in items],
        table=_shade_table(paint.tabletop(rng, TABLE_TEXELS, table_contrast), shadows, light),
        tint=rng.uniform(0.8, 1.2, 3).astype(np.float32),
        light=light,
        shadows=cv2.GaussianBlur(shadows, (3, 3), 0),
        sway=0.08 * np.array([np.cos(heading), np.sin(heading), 0]) if moving else None,
    )


def _shade_table(table: np.ndarray, shadows: np.ndarray, light: Light) -> np.ndarray:
    size = round(CELLS * CELL / TABLE_TEXEL)
    lit = cv2.GaussianBlur((shadows == 0).astype(np.float32), (0, 0), light.softness)
    middle = slice((TABLE_TEXELS - size) // 2, (TABLE_TEXELS + size) // 2)
    table[middle, middle] *= cv2.resize(light.ambient + (1 - light.ambient) * lit, (size, size))
    return table


def _atlas(table: np.ndarray, textures: Sequence[np.ndarray]) -> np.ndarray:
    """The table, with every texture below it."""
    atlas = np.zeros((len(table) + sum(map(len, textures)), *table.shape[1:]), np.float32)
    atlas[: len(table)], row = table, len(table)
    for texture in textures:
        atlas[row : row + len(texture), : texture.shape[1]] = texture * np.float32(1 / 255)
        row += len(texture)
    return atlas
