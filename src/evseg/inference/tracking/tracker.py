"""Objects with lasting ids, from an instance model's logits.

Each window's clusters are matched to the tracks' predicted masks. Where they disagree, the tracks
prevail until the network has insisted for a few windows, so one bad window neither splits nor joins objects.
"""

import numpy as np

from evseg.inference.tracking.assignment import Candidates, assign_pixels
from evseg.inference.tracking.camera_motion import estimate_camera_motion
from evseg.inference.tracking.clusters import find_centres, sample_points
from evseg.inference.tracking.tracks import MARGIN, VIEW, Track
from evseg.models.instances import CHANNELS, EMBEDDING, LOG_SHARPNESS

_CELL_PX = 4  # The tracks' masks are kept on a grid of cells this wide.
_MAX_TRACKS = 96
_MIN_IOU = 0.1
_CONFIDENCE_WEIGHT = 0.7  # This share of a match's score is scaled by the track's confidence.
_PART = 0.6  # A cluster with this share of its area inside a confirmed track is a part of it.
_PRESENT = 0.5  # A confirmed track with this share of its area on the foreground is there, detected or not.
_MIN_PRESENT_CELLS = 3
_PRESENCE_FLOOR = 0.05  # An object can win pixels where it was not predicted, at the cost of -log of this.


class Tracker:
    """Gives each object one id for as long as a stream lasts."""

    def __init__(self, width: int, height: int, stride: int) -> None:
        self._width, self._height, self._stride = width, height, stride
        self._skip = max(1, _CELL_PX // stride)
        self.reset()

    def reset(self) -> None:
        self._tracks: list[Track] = []
        self._last_view: np.ndarray | None = None
        self._motion, self._last_id = np.eye(3), 0

    def update(self, logits: np.ndarray) -> np.ndarray:
        """uint16 ids [slices, H, W], 0 for none, from a window's logits [slices, classes + 6, h, w]."""
        objectness, extra = logits[:, 1:-CHANNELS].max(1) - logits[:, 0], logits[:, -CHANNELS:]
        masks = np.zeros((len(logits), self._height, self._width), np.uint16)
        centres = find_centres(objectness, extra, self._stride)
        if not len(centres):  # A camera at rest sees nothing, which is no reason to forget.
            self._motion = np.eye(3)
            return masks

        middle, coarse = len(logits) // 2, (..., slice(0, None, self._skip), slice(0, None, self._skip))
        scores, field = objectness[middle][coarse], extra[middle][coarse]
        predicted = self._predict(scores)
        points = sample_points(scores[None], field[None], self._stride * self._skip, 1)
        found = self._match(_regions(centres, points, scores > 0), predicted)
        owners, centres = _owners(found, centres, points, scores > 0, predicted)

        presence = [predicted[owner][VIEW] if owner.confirmed else found[owner] / 2 for owner in owners]
        candidates = self._candidates(centres, np.stack(presence, axis=2), len(logits))
        assign_pixels(objectness, extra, candidates, self._ids(owners), self._stride, masks)
        self._update_tracks(found, owners, masks[middle], scores > 0, predicted)
        return masks

    def _predict(self, scores: np.ndarray) -> dict[Track, np.ndarray]:
        """Where each remembered object should now be."""
        view = 0.5 + 0.5 * np.tanh(scores / 2)
        if self._last_view is not None:
            self._motion = estimate_camera_motion(self._last_view, view, self._motion)
        self._last_view = view
        return {track: track.predict(self._motion) for track in self._tracks}

    def _match(self, regions: np.ndarray, predicted: dict[Track, np.ndarray]) -> dict[Track, np.ndarray]:
        """Each cluster's region under its track, in the clusters' order. Those left over start new tracks."""
        from scipy.optimize import linear_sum_assignment  # It takes a third of a second to import.

        tracks, matched = list(predicted), {}
        if tracks:
            known = np.stack([prior[VIEW] for prior in predicted.values()]).reshape(len(tracks), -1)
            seen = regions.reshape(len(regions), -1)
            overlap = np.einsum("kn,tn->kt", seen, known)  # BLAS would leave threads spinning.
            iou = overlap / (seen.sum(1)[:, None] + known.sum(1) - overlap + 1e-6)
            score = iou * (iou > _MIN_IOU) * [1 - _CONFIDENCE_WEIGHT * (1 - t.confidence) for t in tracks]
            pairs = zip(*linear_sum_assignment(score, maximize=True), strict=True)
            matched = {cluster: tracks[index] for cluster, index in pairs if score[cluster, index]}
        for cluster in range(len(regions)):
            if cluster not in matched:
                blank = np.zeros(np.add(regions.shape[1:], 2 * MARGIN), np.float32)
                matched[cluster] = Track(blank)
                predicted[matched[cluster]] = blank
        return {matched[cluster]: region for cluster, region in enumerate(regions)}

    def _candidates(self, centres: np.ndarray, presence: np.ndarray, slices: int) -> Candidates:
        to_cells = np.diag([1 / (self._stride * self._skip)] * 2 + [1])
        ages = (slices // 2 - np.arange(slices)[:, None, None]) / slices
        to_middle = np.eye(3) + ages * (self._motion - np.eye(3))
        sharpness, prior_cost = np.exp(centres[:, LOG_SHARPNESS]), -np.log(presence + _PRESENCE_FLOOR)
        return Candidates(centres[:, EMBEDDING].copy(), sharpness, prior_cost, to_middle @ to_cells)

    def _ids(self, owners: list[Track]) -> np.ndarray:
        for owner in owners:
            while not owner.id:
                self._last_id = self._last_id % 65535 + 1
                owner.id = 0 if any(track.id == self._last_id for track in self._tracks) else self._last_id
        return np.array([0, *(owner.id for owner in owners)], np.uint16)

    def _update_tracks(
        self,
        found: dict[Track, np.ndarray],
        owners: list[Track],
        mask: np.ndarray,
        foreground: np.ndarray,
        predicted: dict[Track, np.ndarray],
    ) -> None:
        cell = self._stride * self._skip
        for track, prior in predicted.items():
            if track in found:
                track.hit(prior, mask[::cell, ::cell] == track.id if track in owners else found[track])
            else:
                track.miss(prior, foreground)
        kept = [track for track in predicted if not track.lost]
        self._tracks = sorted(kept, key=lambda track: -track.confidence)
        # Objects out of view keep their confidence, so they must go first or no new one would find room.
        gone = {track for track in kept if track not in found and not predicted[track][VIEW].any()}
        for track in sorted(self._tracks, key=lambda track: track in gone)[_MAX_TRACKS:]:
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
    predicted: dict[Track, np.ndarray],
) -> tuple[list[Track], np.ndarray]:
    """Whose id each centre gives, after adding centres for known objects that the network ran together."""
    known = {track: prior[VIEW] for track, prior in predicted.items() if track.confirmed}
    owners, added = [], []
    for track, region in found.items():
        hosts = (host for host in known if (known[host] * region).sum() > _PART * region.sum())
        owners.append(track if track.confirmed else next(hosts, track))
    for track, prior in known.items():
        if track not in owners and (share := prior[foreground]).sum() > max(
            _PRESENT * prior.sum(), _MIN_PRESENT_CELLS
        ):
            owners.append(track)
            added.append(np.average(points[:, :5], axis=0, weights=share**2))
    return owners, np.vstack([centres, *added])
