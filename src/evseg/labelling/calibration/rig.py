"""Calibrating every event camera of a capture, and naming the likely mistake when one cannot be fitted."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial

import numpy as np

from evseg.core.capture import Capture, EventCamera
from evseg.core.errors import InputError, warn
from evseg.core.geometry.poses import invert, rigid
from evseg.labelling.calibration.agreement import agreement
from evseg.labelling.calibration.faults import CLEARLY_SHARPER, clock_drift, clock_jump, has_wrong_lens
from evseg.labelling.calibration.fitting import SAME_CONTRAST, find_fits, with_offset
from evseg.labelling.calibration.mean_shift import Fit
from evseg.labelling.calibration.probes import MAX_OFFSET_US, Correction, Evidence, Prober
from evseg.labelling.calibration.search import SEARCH_US
from evseg.labelling.checks import DIRECTION
from evseg.labelling.steps import Calibration

_MAX_DEGREES, _MAX_METRES = 8, 0.03
_MAX_LOST = 0.1  # An offset may cut the overlap of events and frames by this share of the capture.
_USUAL_DEGREES = 4
_MAX_US = MAX_OFFSET_US - SEARCH_US // 4  # Nearer the end of the search, the true peak may lie beyond it.
_MORE_ROUNDS = 6
_MAX_DRIFT = 0.1  # Errors of scale pass for a drift of a few percent.
_STILL = 3  # If contours move by fewer pixels in all probes together, the events may be noise alone.
_QUICK_SEARCH_US = 100_000
_SYNCHRONISED_US = 2000
_CAUSES = (
    "Likely causes: the recordings are swapped; the intrinsics or distortion are another camera's; the "
    "extrinsics are inverted, or off by more than about 4° or 2 cm; depth is not in millimetres; the clocks "
    f"are over {SEARCH_US / 1e6:g} s apart, drift or jump; the masks belong to other frames. "
    "Correct that and run again."
)


def calibrate(capture: Capture, prober: Prober, pool: Executor) -> list[Calibration]:
    """Raises InputError unless the events bear the result out, or nothing moves enough to tell."""
    rigs = capture.event_cameras
    evidence = prober.gather(rigs, pool)
    checked = list(pool.map(_checked_fit, evidence))
    fits = {}
    for rig, one, (fit, problem) in zip(rigs, evidence, checked, strict=True):
        if not one.probes and prober.has_objects:
            problem = f"by the calibration, no annotated object is in {rig.name}'s view"
        diagnose, advice = partial(_diagnose, capture, prober, rig, pool), ""
        if problem:
            advice = diagnose(SAME_CONTRAST * fit.contrast if fit else 0) or _CAUSES
        elif fit and fit.held_back and (advice := diagnose(CLEARLY_SHARPER * fit.contrast)):
            problem = f"{rig.name}'s events fit the masks only roughly"
        if problem:
            raise InputError(f"{capture.path}: {problem}, so no labels were written. {advice}")
        if fit:
            fits[one] = fit
        else:
            warn(
                f"{capture.path}: no outline moves enough for {rig.name}'s events to show their clock's "
                "offset or to check the calibration. The offset was taken as 0, and the rig as given."
            )
    fits = _synchronised(fits)
    return [_calibration(rig, fits.get(one)) for rig, one in zip(rigs, evidence, strict=True)]


def _checked_fit(evidence: Evidence) -> tuple[Fit | None, str]:
    """The best fit and what is wrong with it, if anything. Without motion there may be neither."""
    if not any(probe.speeds.any() for probe in evidence.probes):
        return None, ""
    name, rejected = evidence.virtual.rig.name, []

    def good_fit(reading: Evidence, rounds: int = 1, least: float = -np.inf) -> tuple[Fit, str] | None:
        for fit in find_fits(reading, rounds=rounds):
            found = agreement(reading, fit.correction)
            if evidence.motion < _STILL and found.is_faint:
                continue
            if found.is_good and fit.contrast > least:
                return fit, _objection(reading, fit)
            rejected.append(fit)
        return None

    if result := good_fit(evidence):
        return result
    if not rejected:
        # A rig that is far out gives only faint matches too, so one that does move must hold as given.
        if evidence.creeps and not agreement(evidence, Correction(np.zeros(6), 0)).is_good:
            return None, f"{name}'s events miss the masks, and the camera moves too little to correct that"
        return None, ""
    # Small objects in a busy scene need the slower search.
    if result := good_fit(evidence, _MORE_ROUNDS):
        return result
    # Some drivers and converters swap ON and OFF. Unless that fits clearly better, it fits by chance.
    least = max(fit.contrast for fit in rejected) / SAME_CONTRAST
    missed = f"{name}'s events miss the masks even with the best correction of the rig"
    return good_fit(evidence.with_polarity_inverted(), least=least) or (rejected[0], missed)


def _objection(evidence: Evidence, fit: Fit) -> str:
    """What speaks against a fit that the objects agree with, if anything."""
    rig = evidence.virtual.rig
    if not _is_plausible(evidence, result := _calibration(rig, fit)):
        return f"{rig.name}'s events fit the masks only with an implausible correction ({result})"
    if has_wrong_lens(evidence, fit):
        return f"{rig.name}'s events fit the masks clearly better with another distortion or focal length"
    # Where a camera goes to and fro, a jump at the turn looks like an offset and a shift.
    if jump := clock_jump(evidence, fit):
        return f"{rig.name}'s clock seems to jump ahead by {jump / 1000:.0f} ms"
    # A slow camera shows its clock's rate poorly, and for the same reason an error in it does no harm.
    if abs(drift := clock_drift(evidence, fit)) > _MAX_DRIFT and not evidence.creeps:
        return f"{rig.name}'s clock seems to drift by {drift:+.0%} against the frames'"
    return ""


def _is_plausible(evidence: Evidence, result: Calibration) -> bool:
    """A larger correction is a mistake of another kind in disguise."""
    offset = result.offset_us or 0
    # Only the recordings' ends can vouch for a long offset. Motion that repeats may also fit a lap out.
    lost = abs(evidence.excess(offset)) - abs(evidence.excess(0)) * (abs(offset) < SEARCH_US)
    is_near = np.hypot(result.degrees / _MAX_DEGREES, result.metres / _MAX_METRES) < 1
    return is_near and abs(offset) < _MAX_US and lost < _MAX_LOST * evidence.duration


def _calibration(rig: EventCamera, fit: Fit | None) -> Calibration:
    if fit is None:
        return Calibration(rig)
    twist = fit.correction.twist
    corrected = replace(rig, from_colour=invert(rigid(twist)) @ rig.from_colour)
    radians, metres = np.linalg.norm(twist.reshape(2, 3), axis=1).tolist()
    return Calibration(corrected, round(fit.correction.offset), fit.deviation, np.degrees(radians), metres)


def _synchronised(fits: dict[Evidence, Fit]) -> dict[Evidence, Fit]:
    """Event cameras are mostly synchronised, so they share one offset unless their events rule that out."""
    if len(fits) < 2:
        return fits
    offsets, deviations = np.array([(fit.correction.offset, fit.deviation) for fit in fits.values()]).T
    shared = np.average(offsets, weights=deviations**-2)
    if (np.abs(offsets - shared) > 3 * deviations + _SYNCHRONISED_US).any():
        return fits
    joint = {one: with_offset(one, fit, shared) for one, fit in fits.items()}
    return joint if all(joint[one].contrast > SAME_CONTRAST * fits[one].contrast for one in fits) else fits


def _diagnose(capture: Capture, prober: Prober, rig: EventCamera, pool: Executor, least: float) -> str:
    """Names the common mistake whose undoing makes the events fit with over `least` contrast, if any."""
    advice, rigs = zip(*_undone_mistakes(capture, rig), strict=True)
    evidence = {one: text for one, text in zip(prober.gather(rigs, pool), advice, strict=True) if one.probes}
    fits = dict(
        zip(evidence, pool.map(lambda one: find_fits(one, _QUICK_SEARCH_US)[0], evidence), strict=True)
    )
    least = max([least, *(SAME_CONTRAST * fit.contrast for fit in fits.values())])
    for one in sorted(fits, key=lambda one: np.linalg.norm(fits[one].correction.twist)):
        fit, result = fits[one], _calibration(rig, fits[one])
        is_usual = result.degrees < _USUAL_DEGREES and _is_plausible(one, result)
        if fit.contrast > least and is_usual and agreement(one, fit.correction).is_good:
            return f"They fit well {evidence[one]}"
    return ""


def _undone_mistakes(capture: Capture, rig: EventCamera) -> Iterator[tuple[str, EventCamera]]:
    """For each common mistake: what to tell the user, and the camera with that mistake undone."""
    for other in capture.event_cameras:
        if other is not rig and (other.camera.width, other.camera.height) == (
            rig.camera.width,
            rig.camera.height,
        ):
            advice = f"as {other.name}'s, so the two recordings seem to be swapped. Rename them."
            yield advice, replace(other, recording=rig.recording)
    yield f"with the extrinsics inverted. {DIRECTION}", replace(rig, from_colour=invert(rig.from_colour))
    for factor, size in ((2, "twice"), (4.5, "4 or 5 times")):  # Some drivers count in 0.25 or 0.2 mm.
        scaled = rig.from_colour.copy()
        scaled[:3, 3] *= factor
        advice = f"if the depth is about {size} what it should be. Give it in millimetres."
        yield advice, replace(rig, from_colour=scaled)
