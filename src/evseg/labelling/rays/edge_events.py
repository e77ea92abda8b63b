"""An event on an occluding edge belongs to the nearer surface. The events' spread gives its width."""

import cv2
import numpy as np

from evseg.labelling.rays.casting import Hits
from evseg.labelling.rays.rendering import Rendering

_REACH, _BINS_A_PIXEL = 3, 5
_BINS = 2 * _REACH * _BINS_A_PIXEL
_CENTRES = (np.arange(_BINS) + 0.5) / _BINS_A_PIXEL - _REACH
_PRIOR_EVENTS = 100  # Each side's histogram gets this many events of the overall one as a prior.
_MAX_INSIDE, _MAX_MARGIN = 0.7, 2.0  # An edge's events lie within these many pixels inside and outside it.
_PEAK_FROM, _PEAK_TO, _MIN_MARGIN, _BEHIND_FROM = -0.4, 0.8, 0.2, 1.6  # All are pixels outside the contour.
_BEHIND_GAIN, _PEAK_SHARE = 1.5, 0.1  # An edge ends where its density falls to this mix of the two.


def assign_edge_events(view: Rendering, hits: Hits, pixel: float) -> float:
    """Gives the events on each contour to its object, in place. Returns their median distance from it.

    Blur, anti-aliasing and a loose mask all spread an edge's events outwards. So each side of each object
    gets its own margin: as far out as events are clearly denser than on what lies behind it.
    """
    near = np.flatnonzero(np.abs(hits.distance) < _REACH * pixel)
    if not len(near):
        return np.nan
    edgel, distance = hits.edgel[near], hits.distance[near] / np.float32(pixel)
    _, _, nx, ny, _, ids = view.edgels.T
    quadrant = np.rint(np.arctan2(ny, nx) / (np.pi / 2)) % 4
    names, side_of_edgel = np.unique(4 * ids + quadrant, return_inverse=True)
    side = side_of_edgel[edgel]
    bins = np.minimum(((distance + _REACH) * _BINS_A_PIXEL).astype(np.intp), _BINS - 1)
    profiles = np.bincount(side * _BINS + bins, minlength=len(names) * _BINS).reshape(-1, _BINS)

    edge_depth, margin = hits.edge_depth[near], _margins(profiles)[side]
    claimed = np.flatnonzero((edge_depth > 0) & (distance > -_MAX_INSIDE) & (distance < margin))
    hits.label[near[claimed]], hits.depth[near[claimed]] = ids[edgel[claimed]], edge_depth[claimed]
    return float(np.median(np.abs(distance[:: 1 + len(distance) // 2000])))


def _margins(profiles: np.ndarray) -> np.ndarray:
    """Where each profile [sides, bins] of events across a contour has fallen from its peak."""
    density = cv2.GaussianBlur(profiles + _PRIOR_EVENTS * profiles.sum(axis=0) / profiles.sum(), (3, 1), 0)
    on_edge = np.where((_CENTRES > _PEAK_FROM) & (_CENTRES < _PEAK_TO), density, -1)
    behind = density[:, _CENTRES > _BEHIND_FROM].mean(axis=1, keepdims=True)
    past_peak = (np.arange(_BINS) > on_edge.argmax(axis=1)[:, None]) & (_CENTRES > _MIN_MARGIN)
    fallen = past_peak & (density < _BEHIND_GAIN * behind + _PEAK_SHARE * on_edge.max(axis=1, keepdims=True))
    return _CENTRES[(fallen | (_CENTRES > _MAX_MARGIN)).argmax(axis=1)] - 0.5 / _BINS_A_PIXEL
