"""`evseg convert`"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from evseg.cli.common.options import Overwrite
from evseg.cli.common.reading import with_reading_options
from evseg.core.errors import InputError

_BAG = "Bag to capture:"


@with_reading_options
def convert(
    source: Annotated[Path, Argument(help="A recording in any format, a ROS bag, or a capture.")],
    target: Annotated[
        Path, Argument(help="A .h5, .raw, .csv or .npz file, or a folder for a capture or for frames.")
    ],
    start: Annotated[float | None, Option(help="Begin this many seconds after the first event.")] = None,
    end: Annotated[float | None, Option(help="Stop this many seconds after the first event.")] = None,
    part: Annotated[int | None, Option(min=1, help="Keep this stretch between jumps of the clock.")] = None,
    masks: Annotated[Path | None, Option(help="Attach these masks, drawn on the recording's frames.")] = None,
    classes: Annotated[
        str | None, Option(metavar="NAMES", help="The masks' classes in id order, with commas; or a file.")
    ] = None,
    topic: Annotated[
        list[str] | None, Option(help="The event topic. For a capture, once per camera, or as cam2=TOPIC.")
    ] = None,
    calibration: Annotated[Path | None, Option(help=f"{_BAG} the rig's calibration file.")] = None,
    clock_offset: Annotated[float | None, Option(help=f"{_BAG} seconds to add to the events' times.")] = None,
    colour_topic: Annotated[str | None, Option(help=f"{_BAG} the colour images.")] = None,
    depth_topic: Annotated[str | None, Option(help=f"{_BAG} the depth images, aligned to colour.")] = None,
    pose_topic: Annotated[str | None, Option(help=f"{_BAG} the colour camera's poses.")] = None,
    esd: Annotated[Path | None, Option(help="Capture to ESD's layout: the output of `evseg label`.")] = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Write a recording in another format or as frames, a ROS bag as a capture, or a capture as ESD."""
    from evseg.formats.ros.containers import is_bag

    of_recordings = (start, end, part, masks, classes, *reading.values())
    of_bags = (calibration, clock_offset, colour_topic, depth_topic, pose_topic)
    if esd is not None:
        from evseg.formats.sequences.esd_writer import write_esd

        _refuse((*of_recordings, *of_bags, topic), "With --esd, the only other option is --overwrite.")
        write_esd(source, esd, target, overwrite=overwrite)
        print(f"Wrote ESD's layout to {target}")
    elif (target.is_dir() or not target.suffix) and is_bag(source):
        from evseg.formats.ros.capture import bag_to_capture

        _refuse(of_recordings, "A capture holds the whole bag. To cut its events, convert to a file.")
        if not abs(clock_offset or 0) < 1e12:
            raise InputError("--clock-offset is in seconds. Give an ordinary number.")
        bag_to_capture(
            source,
            target,
            calibration=calibration,
            clock_offset_us=round((clock_offset or 0) * 1e6),
            colour_topic=colour_topic,
            depth_topic=depth_topic,
            pose_topic=pose_topic,
            event_topics=topic or (),
            overwrite=overwrite,
            progress=True,
        )
        print(f"Wrote the capture to {target}")
    else:
        from evseg.formats.convert import convert as write

        _refuse(of_bags, f'The options marked "{_BAG[:-1]}" need a ROS bag as source and a folder as target.')
        if topic and len(topic) > 1:
            raise InputError("A file holds one camera's events. Give one --topic.")
        reading["topic"] = topic[0] if topic else None
        reading |= {"start": start, "end": end, "part": part, "masks": masks, "classes": classes}
        count = write(source, target, overwrite=overwrite, progress=True, **reading)
        print(f"Wrote {count:,} {'frames' if target.is_dir() else 'events'} to {target}")


def _refuse(options: tuple[object, ...], reason: str) -> None:
    if any(option is not None for option in options):
        raise InputError(reason)
