"""Objects with lasting ids and velocities, from an instance model's logits.

Each pass of the network is one step of tracking by detection: its clusters are matched to the masks that the
tracks predict. Where the two disagree, the tracks prevail until the network has insisted for a few steps, so
one bad step neither splits an object nor joins two.
"""

import math
from typing import NamedTuple

import numpy as np
from lap import lapjv

from evseg.inference.tracking.assignment import CELL_PX, Candidates, label_cells, paint_pixels
from evseg.inference.tracking.camera_motion import align, rigid_part
from evseg.inference.tracking.clusters import InstanceMaps, find_centres, merge_fragments
from evseg.inference.tracking.objects import TrackedObject
from evseg.inference.tracking.regions import Region, measure_regions
from evseg.inference.tracking.tracks import Track
from evseg.models.instances import CHANNELS

_MAX_TRACKS = 96
_MAX_ID = 65535
_MIN_IOU = 0.1
_CONFIDENCE_WEIGHT = 0.7  # This share of a match's score is scaled by the track's confidence.
_UNREPORTED_WEIGHT = 0.6  # A track that has an id wins a match against one that fits a little better.
_PRESENT = 0.5  # A confirmed track with this share of its area on the foreground is there, detected or not.
_MIN_PRESENT_CELLS = 3

_RIGID_TOLERANCE, _RIGID_SLACK_PX_S = 0.4, 20  # A static track's velocity is this close to the shared one.
_RIGIDITY_RATE = 0.3

_MIN_EVIDENCE = 1.4  # A track is reported once its detections' scores add up to this.
_MIN_FIRST_SCORE = 0.7  # In a stream's first window, one detection with this score is enough.


class Detection(NamedTuple):
    region: Region
    centres: np.ndarray
    """[K, 6]: its clusters."""


class _Pass(NamedTuple):
    """What one pass decided: `labels` holds 1 + the index in `owners` of each cell's track."""

    prediction: InstanceMaps
    candidates: Candidates
    labels: np.ndarray
    owners: list[Track]


class Tracker:
    """Gives each object one id for as long as a stream lasts. A pass of the network gives `slices` slices."""

    def __init__(self, width: int, height: int, stride: int, slices: int) -> None:
        self._size, self._stride, self._slices = (width, height), stride, slices
        self._skip = max(1, CELL_PX // stride)
        self.reset()

    def reset(self) -> None:
        self._tracks: list[Track] = []
        self._time, self._last_id = -math.inf, 0
        self._last_objectness: np.ndarray | None = None

    def update(self, logits: np.ndarray, start: int, end: int) -> tuple[np.ndarray, list[TrackedObject]]:
        """A window's uint16 ids [slices, H, W], 0 for none, and the objects at its end.

        `logits` [slices, classes + 6, h, w] covers `start` to `end`, in µs, in one pass or several.
        """
        slice_seconds, steps = (end - start) / 1e6 / len(logits), {}
        is_first = self._time == -math.inf
        for first in range(0, len(logits), self._slices):
            prediction = InstanceMaps.of(logits[first : first + self._slices], self._stride)
            time = start / 1e6 + (first + len(prediction.objectness) // 2 + 0.5) * slice_seconds
            if step := self._step(prediction, time, slice_seconds):
                steps[first] = step

        # Painting comes last, so that an object that proves itself during a window has its id all through it.
        masks = np.zeros((len(logits), *self._size[::-1]), np.uint16)
        owners: list[Track] = []
        for first, (prediction, candidates, labels, owners) in steps.items():
            for track in owners:
                if not track.id and _is_object(track, start / 1e6, is_first):
                    track.id = self._next_id()
            ids = np.array([0, *(track.id for track in owners)], np.uint16)
            paint_pixels(prediction, candidates, labels, ids, masks[first : first + self._slices])
        return masks, _report(masks[-1], owners)

    def _step(self, prediction: InstanceMaps, time: float, slice_seconds: float) -> _Pass | None:
        coarse = prediction.subsampled(self._skip)
        duration = slice_seconds * len(coarse.objectness)
        time = max(time, self._time + 1e-6)  # Windows of a fixed number of events may share a time.
        elapsed, self._time = time - self._time, time
        detections = _detect(coarse, slice_seconds)
        if elapsed > 2 * duration or not detections:
            self._wait(elapsed - duration * bool(detections))
        if not detections:
            return None

        objectness = coarse.objectness[len(coarse.objectness) // 2]
        self._predict(objectness, elapsed, duration)
        found = self._associate(detections, duration)
        owners, candidates = _candidates(found, self._tracks, coarse, slice_seconds)
        labels = label_cells(prediction, candidates)

        coarse_labels = np.ascontiguousarray(labels[:, :: self._skip, :: self._skip])
        won = dict(
            zip(owners, measure_regions(coarse, coarse_labels, len(owners), slice_seconds), strict=True)
        )
        for track in self._tracks:
            if track in found:
                track.hit(won.get(track) or found[track].region, time, is_part=track not in won)
            elif not track.static or self._in_view(track.position):
                track.miss(duration, contradicted=_is_present(track, objectness > 0))
        self._tracks += [track for track in found if track not in self._tracks]
        self._update_rigidity(list(found))
        self._prune()
        return _Pass(prediction, candidates, labels, owners)

    def _wait(self, seconds: float) -> None:
        """What has stopped fires no events, so in an empty view only what has left counts as missed."""
        for track in self._tracks:
            if not track.id or not (
                track.static or self._in_view(track.region.centre + track.coast(self._time))
            ):
                track.miss(seconds, contradicted=False)
        self._prune()

    def _predict(self, objectness: np.ndarray, elapsed: float, duration: float) -> None:
        """Static tracks follow the camera, which may shake too fast to extrapolate. The others coast."""
        before, self._last_objectness = self._last_objectness, objectness
        static = [track for track in self._tracks if track.static]
        if len(static) == 1:  # Alone, it tells nothing about the camera.
            static.pop().rigidity = 0
        if static and before is not None:
            velocity = max(static, key=lambda track: (track.seen_at, track.region.area)).velocity
            shift = velocity * (elapsed if elapsed < 2 * duration else 0) / (self._stride * self._skip)
            motion = align(before, objectness, np.column_stack([np.eye(2), shift]))
        for track in self._tracks:
            if track.static:
                track.follow_camera(motion)
            else:
                track.move_to(track.coast(self._time))

    def _associate(self, detections: list[Detection], duration: float) -> dict[Track, Detection]:
        """Each detection under its track, which is moved onto it. Those left over start new tracks."""
        matches = _match([detection.region for detection in detections], self._tracks, self._time, duration)
        found = {}
        for index, detection in enumerate(detections):
            if track := matches.get(index):
                elapsed = self._time - track.seen_at
                offset = detection.region.displacement_from(track.region, track.offset, elapsed)
                # The camera's motion rests on all objects, so it is better than a small correction from one.
                if not track.static or math.dist(offset, track.offset) > track.size / 2:
                    track.move_to(offset)
            found[track or Track(detection.region, self._time, self._stride * self._skip)] = detection
        return found

    def _update_rigidity(self, seen: list[Track]) -> None:
        if len(seen) > 1:
            points, velocities = np.array([t.position for t in seen]), np.array([t.velocity for t in seen])
            weights = np.array([track.confidence * track.size for track in seen])
            for track, shared in zip(seen, rigid_part(points, velocities, weights), strict=True):
                tolerance = _RIGID_TOLERANCE * math.hypot(*shared) + _RIGID_SLACK_PX_S
                agrees = math.dist(track.velocity, shared) < tolerance
                track.rigidity += max(_RIGIDITY_RATE, 1 / track.hits) * (agrees - track.rigidity)

    def _prune(self) -> None:
        self._tracks = [track for track in self._tracks if not track.lost]
        if len(self._tracks) > _MAX_TRACKS:
            self._tracks = sorted(self._tracks, key=lambda track: -track.seen_at)[:_MAX_TRACKS]

    def _in_view(self, position: np.ndarray) -> bool:
        return 0 <= position[0] < self._size[0] and 0 <= position[1] < self._size[1]

    def _next_id(self) -> int:
        in_use = {track.id for track in self._tracks}
        self._last_id = self._last_id % _MAX_ID + 1
        return self._next_id() if self._last_id in in_use else self._last_id


def warm_up() -> None:
    """Loads the kernels, which would stall a live stream when its first object appears."""
    logits, tracker = np.ones((1, 2 + CHANNELS, 16, 16), np.float32), Tracker(64, 64, CELL_PX, 1)
    logits[:, 0], logits[:, -CHANNELS, :, 8:] = 0, 9  # The right half points elsewhere, so there are two.
    for start in (0, 50_000):
        tracker.update(logits, start, start + 50_000)


def _detect(prediction: InstanceMaps, slice_seconds: float) -> list[Detection]:
    if not len(centres := find_centres(prediction)):
        return []
    labels, groups = label_cells(prediction, Candidates.without_priors(centres)), np.zeros(1, int)
    if len(centres) > 1:
        groups = merge_fragments(prediction, labels, len(centres))
        labels = np.array([0, *groups + 1], np.int16).take(labels)
    regions = measure_regions(prediction, labels, groups.max() + 1, slice_seconds)
    return [Detection(region, centres[groups == k]) for k, region in enumerate(regions) if region]


def _match(regions: list[Region], tracks: list[Track], time: float, duration: float) -> dict[int, Track]:
    """By the overlap with each track's predicted mask, and failing that by the distance from its path."""
    if not tracks:
        return {}
    seen = np.array([region.mask for region in regions], np.float32).reshape(len(regions), -1)
    predicted = np.array([track.presence for track in tracks]).reshape(len(tracks), -1)
    overlap = np.einsum("kn,tn->kt", seen, predicted)  # BLAS would leave threads spinning.
    iou = overlap / (seen.sum(1)[:, None] + predicted.sum(1) - overlap + 1e-6)
    proximity = np.array([track.proximity(regions, time, duration) for track in tracks]).T
    # A piece of a known object must not revive some other track that merely passed nearby.
    whole = [[not any(track.confirmed and track.contains(region) for track in tracks)] for region in regions]
    score = np.where(iou > _MIN_IOU, iou, _MIN_IOU * np.where(whole, proximity, proximity * (overlap > 0)))
    score *= [1 if track.id else _UNREPORTED_WEIGHT for track in tracks]
    score *= [1 - _CONFIDENCE_WEIGHT * (1 - track.confidence) for track in tracks]
    cost = -np.ceil(score.astype(float) * 2**32) / 2**32  # Sums that need rounding can make the solver loop.
    _, matched, _ = lapjv(cost, extend_cost=True)
    return {region: tracks[k] for region, k in enumerate(matched) if k >= 0 and score[region, k]}


def _candidates(
    found: dict[Track, Detection], tracks: list[Track], prediction: InstanceMaps, slice_seconds: float
) -> tuple[list[Track], Candidates]:
    """The tracks that compete for pixels and their clusters, with the network's splits and joins undone."""
    confirmed = [track for track in tracks if track.confirmed]
    clusters: dict[Track, list[np.ndarray]] = {}
    for track, (region, centres) in found.items():
        hosts = (host for host in confirmed if host.contains(region))
        clusters.setdefault(track if track.confirmed else next(hosts, track), []).extend(centres)
    middle = len(prediction.objectness) // 2
    foreground = prediction.objectness[middle] > 0
    for track in confirmed:
        if track not in clusters and _is_present(track, foreground):
            channels = prediction.channels[middle][:, foreground]
            clusters[track] = [np.average(channels, axis=1, weights=track.presence[foreground] ** 2)]

    owners = list(clusters)
    indices = np.repeat(np.arange(len(owners)), [len(centres) for centres in clusters.values()])
    presence = np.array([t.presence if t.confirmed else found[t].region.mask / 2 for t in owners], np.float32)
    velocity = np.array([track.velocity for track in owners]) * slice_seconds
    centres = np.array([centre for centres in clusters.values() for centre in centres])
    return owners, Candidates.of(
        centres, indices + 1, presence[indices], velocity[indices], prediction.stride
    )


def _is_present(track: Track, foreground: np.ndarray) -> bool:
    return track.presence[foreground].sum() > max(_PRESENT * track.presence.sum(), _MIN_PRESENT_CELLS)


def _is_object(track: Track, window_start: float, is_first: bool) -> bool:
    """A blob of one window is no object, unless it has been followed for more than its own length."""
    if is_first and track.score > _MIN_FIRST_SCORE:
        return True
    travelled = track.confirmed and math.dist(track.region.centre, track.origin) > track.size
    return track.hits * track.score > _MIN_EVIDENCE and (
        is_first or track.born_at < window_start or travelled
    )


def _report(ids: np.ndarray, tracks: list[Track]) -> list[TrackedObject]:
    """The objects in a mask, by id. Slivers are erased from it instead."""
    objects = []
    for track in sorted((track for track in tracks if track.id), key=lambda track: track.id):
        mask = ids == track.id
        found = TrackedObject.measure(
            track.id, mask, track.velocity, math.sqrt(track.confidence) * track.score
        )
        if found.is_sliver:
            ids[mask] = 0
        else:
            objects.append(found)
    return objects
