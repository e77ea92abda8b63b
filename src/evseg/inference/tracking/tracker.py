"""Objects with lasting ids, from an instance model's logits.

Each window's clusters are matched to remembered outlines. Where they disagree, the memory prevails until the
network has insisted for a few windows, so one bad window neither splits an object nor joins two.
"""

import numpy as np

from evseg.inference.tracking.assignment import Claims, assign_pixels
from evseg.inference.tracking.clusters import find_centres, sample_points
from evseg.inference.tracking.drift import estimate_drift
from evseg.inference.tracking.tracks import MARGIN, VIEW, Track
from evseg.models.instances import CHANNELS, EMBEDDING, LOG_SHARPNESS

_CELL = 4  # pixels in a cell of the memory
_MOST_TRACKS = 96
_MIN_IOU = 0.1
_PART = 0.6  # a cluster that lies this much inside a known object is a part of it
_PRESENT = 0.5  # a known object that lies this much on the foreground is there, found or not
_MEMORY_WEIGHT, _SURPRISE = 1.0, 0.05


class Tracker:
    """Gives each object one id for as long as a stream lasts."""

    def __init__(self, width: int, height: int, stride: int) -> None:
        self._width, self._height, self._stride = width, height, stride
        self._skip = max(1, _CELL // stride)
        self.reset()

    def reset(self) -> None:
        self._tracks: list[Track] = []
        self._last_view: np.ndarray | None = None
        self._drift, self._last_id = np.eye(3), 0

    def update(self, logits: np.ndarray) -> np.ndarray:
        """uint16 ids [slices, H, W], 0 for none, from a window's logits [slices, classes + 6, h, w]."""
        objectness, extra = logits[:, 1:-CHANNELS].max(1) - logits[:, 0], logits[:, -CHANNELS:]
        masks = np.zeros((len(logits), self._height, self._width), np.uint16)
        centres = find_centres(objectness, extra, self._stride)
        if not len(centres):  # A camera at rest sees nothing, which is no reason to forget.
            self._drift = np.eye(3)
            return masks

        middle, coarse = len(logits) // 2, (..., slice(0, None, self._skip), slice(0, None, self._skip))
        scores, field = objectness[middle][coarse], extra[middle][coarse]
        expected = self._follow_view(scores)
        points = sample_points(scores[None], field[None], self._stride * self._skip, 1)
        found = self._match(_regions(centres, points, scores > 0), expected)
        owners, centres = _owners(found, centres, points, scores > 0, expected)

        doubt = [expected[owner][VIEW] if owner.sure else found[owner] / 2 for owner in owners]
        claims = self._claims(centres, np.stack(doubt, axis=2), len(logits))
        assign_pixels(objectness, extra, claims, self._ids(owners), self._stride, masks)
        self._learn(found, owners, masks[middle], scores > 0, expected)
        return masks

    def _follow_view(self, scores: np.ndarray) -> dict[Track, np.ndarray]:
        """Where each remembered object should now be."""
        view = 0.5 + 0.5 * np.tanh(scores / 2)
        if self._last_view is not None:
            self._drift = estimate_drift(self._last_view, view, self._drift)
        self._last_view = view
        return {track: track.follow(self._drift) for track in self._tracks}

    def _match(self, regions: np.ndarray, expected: dict[Track, np.ndarray]) -> dict[Track, np.ndarray]:
        """Each cluster's region under its track, in the clusters' order. Those left over start new tracks."""
        tracks, matched = list(expected), {}
        if tracks:
            known = np.stack([outline[VIEW] for outline in expected.values()]).reshape(len(tracks), -1)
            seen = regions.reshape(len(regions), -1)
            overlap = np.einsum("kn,tn->kt", seen, known)  # BLAS would leave threads spinning
            iou = overlap / (seen.sum(1)[:, None] + known.sum(1) - overlap + 1e-6)
            merit = iou * (iou > _MIN_IOU) * [0.3 + 0.7 * track.confidence for track in tracks]
            while merit.any():
                cluster, index = divmod(int(merit.argmax()), len(tracks))
                matched[cluster], merit[cluster], merit[:, index] = tracks[index], 0, 0
        for cluster in range(len(regions)):
            if cluster not in matched:
                blank = np.zeros(np.add(regions.shape[1:], 2 * MARGIN), np.float32)
                matched[cluster] = Track(blank)
                expected[matched[cluster]] = blank
        return {matched[cluster]: region for cluster, region in enumerate(regions)}

    def _claims(self, centres: np.ndarray, presence: np.ndarray, slices: int) -> Claims:
        to_cells = np.diag([1 / (self._stride * self._skip)] * 2 + [1])
        ages = (slices // 2 - np.arange(slices)[:, None, None]) / slices
        to_middle = np.eye(3) + ages * (self._drift - np.eye(3))
        doubt = -_MEMORY_WEIGHT * np.log(presence + _SURPRISE)
        return Claims(
            centres[:, EMBEDDING].copy(), np.exp(centres[:, LOG_SHARPNESS]), doubt, to_middle @ to_cells
        )

    def _ids(self, owners: list[Track]) -> np.ndarray:
        for owner in owners:
            while not owner.id:
                self._last_id = self._last_id % 65535 + 1
                owner.id = 0 if any(track.id == self._last_id for track in self._tracks) else self._last_id
        return np.array([0, *(owner.id for owner in owners)], np.uint16)

    def _learn(
        self,
        found: dict[Track, np.ndarray],
        owners: list[Track],
        mask: np.ndarray,
        foreground: np.ndarray,
        expected: dict[Track, np.ndarray],
    ) -> None:
        cell = self._stride * self._skip
        for track, outline in expected.items():
            if track in found:
                track.hit(outline, mask[::cell, ::cell] == track.id if track in owners else found[track])
            else:
                track.miss(outline, foreground)
        kept = [track for track in expected if not track.forgotten]
        self._tracks = sorted(kept, key=lambda track: -track.confidence)
        # Objects out of view keep their confidence, so they must go first or no new one would find room.
        gone = {track for track in kept if track not in found and not expected[track][VIEW].any()}
        for track in sorted(self._tracks, key=lambda track: track in gone)[_MOST_TRACKS:]:
            self._tracks.remove(track)


def _regions(centres: np.ndarray, points: np.ndarray, foreground: np.ndarray) -> np.ndarray:
    """[K, h, w]: 1 where a centre is the nearest."""
    distance = np.square(points[:, EMBEDDING].T - centres[:, EMBEDDING, None]).sum(1)
    regions = np.zeros((len(centres), *foreground.shape), np.float32)
    regions[(distance * np.exp(centres[:, LOG_SHARPNESS, None])).argmin(0), *foreground.nonzero()] = 1
    return regions


def _owners(
    found: dict[Track, np.ndarray],
    centres: np.ndarray,
    points: np.ndarray,
    foreground: np.ndarray,
    expected: dict[Track, np.ndarray],
) -> tuple[list[Track], np.ndarray]:
    """Whose id each centre gives, after adding centres for known objects that the network ran together."""
    known = {track: outline[VIEW] for track, outline in expected.items() if track.sure}
    owners, added = [], []
    for track, region in found.items():
        hosts = (host for host in known if (known[host] * region).sum() > _PART * region.sum())
        owners.append(track if track.sure else next(hosts, track))
    for track, outline in known.items():
        if track not in owners and (share := outline[foreground]).sum() > max(_PRESENT * outline.sum(), 3):
            owners.append(track)
            added.append(np.average(points[:, :5], axis=0, weights=share**2))
    return owners, np.vstack([centres, *added])
