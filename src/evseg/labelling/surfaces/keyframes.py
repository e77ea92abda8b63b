"""Choosing the annotated keyframes whose surfels show a rigid body at one moment."""

from functools import lru_cache

import numpy as np

from evseg.core.geometry.cameras import in_image, project
from evseg.core.geometry.poses import invert, transform
from evseg.labelling.frames import PinholeFrames
from evseg.labelling.motion.bodies import Body
from evseg.labelling.surfaces.surfels import ID, Keyframe

_CANDIDATES = 96  # Further views are chosen among this many keyframes, the nearest in time.
_KEYFRAME_SPACING = 0.035  # The viewpoint changes by this many radians between keyframes.
_MIN_AGREEMENT = 0.7
_NEAR = 0.7  # Coverage is sampled at the typical depth, and at this share of it.
_UNSEEN_COST, _DELAY_COST = 0.2, 0.005  # Seeing nothing, or a second's delay, costs this baseline over depth.
_FILLERS, _MIN_GAIN = 2, 0.005  # So many more views are added, each if it newly covers this share.
_GAIN_HALVED_S = 5  # A view this far off in time counts half.
Layers = tuple[list[np.ndarray], np.ndarray]
"""Surfels in the frame of one keyframe, its own first, and the pose from that frame to the body's."""


class KeyframeMap:
    def __init__(self, frames: PinholeFrames, bodies: list[Body], times: list[int], distance: float) -> None:
        """Only the annotated frames nearest to `times` are used. `distance` is the typical depth."""
        self._used = np.unique([frames.nearest_annotated(t) for t in times])
        self._frames, self.distance = frames, distance
        self.keyframe = lru_cache(20)(
            lambda i: Keyframe.from_depth(frames.camera, frames.inv_depth(i), frames.mask(i))
        )
        self._poses = {body: body.motion.at(frames.t[self._used]) for body in bodies}
        self._spaced = {body: self._space_out(poses) for body, poses in self._poses.items()}

    def layers(self, body: Body, t: int, viewpoints: list[np.ndarray], rays: list[np.ndarray]) -> Layers:
        """The annotated frame nearest to `t`, and what others add for cameras at these poses and `rays`."""
        annotated, poses = self._used, self._poses[body]
        main = int(np.abs(self._frames.t[annotated] - t).argmin())
        keyframe = self.keyframe(int(annotated[main]))
        surfels = [_only(body, keyframe.surfels[: keyframe.measured])]
        for other in self._further_views(body, main, t, viewpoints, rays):
            to_main = invert(poses[main]) @ poses[other]
            added, agreement = keyframe.disoccluded(self.keyframe(int(annotated[other])), to_main, body.ids)
            if agreement >= _MIN_AGREEMENT:  # Otherwise its pose or its mask is wrong.
                surfels.append(added)
        return [*surfels, _only(body, keyframe.surfels[keyframe.measured :])], poses[main]

    def _further_views(
        self, body: Body, main: int, t: int, viewpoints: list[np.ndarray], rays: list[np.ndarray]
    ) -> list[int]:
        """For each camera, the frame taken nearest to where it stands. Then those that see most besides."""
        times, keys = self._frames.t[self._used], self._spaced[body]
        keys = keys[np.argsort(np.abs(times[keys] - t), kind="stable")[:_CANDIDATES]]
        keys = np.append(main, keys[keys != main])
        poses, delay = self._poses[body][keys], np.abs(times[keys] - t) / 1e6
        probes = [self.distance * np.vstack([ray, _NEAR * ray]) for ray in rays]
        targets = np.concatenate(list(map(transform, viewpoints, probes)))
        sees = in_image(self._frames.camera, project(self._frames.camera, transform(invert(poses), targets)))
        chosen = [0]
        for viewpoint in viewpoints:
            apart = np.linalg.norm(poses[:, :3, 3] - viewpoint[:3, 3], axis=1) / self.distance
            cost = apart + _UNSEEN_COST * (1 - sees.mean(axis=1)) + _DELAY_COST * delay
            chosen.append(int(cost.argmin()))
        for _ in range(_FILLERS):
            gain = (sees & ~sees[chosen].any(axis=0)).mean(axis=1)
            if gain.max() > _MIN_GAIN:
                chosen.append(int((gain / (1 + delay / _GAIN_HALVED_S)).argmax()))
        return [int(keys[number]) for number in dict.fromkeys(chosen) if number]

    def _space_out(self, poses: np.ndarray) -> np.ndarray:
        """Positions among the annotated frames, spaced so that few frames are decoded again and again."""
        keys = [0]
        for number, pose in enumerate(poses):
            change = np.abs(pose - poses[keys[-1]])
            if change[:3, 3].max() / self.distance + change[:3, :3].max() / 2 > _KEYFRAME_SPACING:
                keys.append(number)
        return np.unique([*keys, len(poses) - 1])


def _only(body: Body, surfels: np.ndarray) -> np.ndarray:
    return surfels if body.ids.all() else surfels[body.ids[surfels[:, ID].astype(np.intp)]]
