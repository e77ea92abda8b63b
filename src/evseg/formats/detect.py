"""Telling formats apart by their content."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from evseg.core.errors import InputError
from evseg.formats.source import Hints, Source

_START_BYTES = 1 << 16
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")

# Readers load on demand, so a file waits only for the libraries that it needs.
_READERS = {
    rb"MATLAB \d\.\d MAT-file": "tables.matlab.read",
    rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n": "hdf5.reader.read",
    rb"#!AER-DAT4\.0\r\n": "cameras.aedat4.read",
    rb"#!AER-DAT2": "cameras.aedat2.read",
    rb"#ROSBAG V2\.0\n|\x89MCAP0\r\n|SQLite format 3\0": "ros.bag.read",
    rb"\x93NUMPY": "tables.numpy_files.read_npy",
    rb"PK\x03\x04": "tables.numpy_files.read_npz",
}
_OTHERS = {
    rb"#!AER-DAT[13]": "is AEDAT 1 or 3. Convert it to AEDAT 4 with iniVation's DV, or to AEDAT 2 with jAER",
    rb"Event Stream[\x00-\x08]": "is an Event Stream (.es) file. Convert it to CSV or AEDAT 4 with faery",
    rb"#ROSBAG|#ROSRECORD": "is a ROS bag older than version 2.0. Update it with `rosbag fix`",
    rb"PAR1|ARROW1": "is a Parquet or Arrow table. Save its x, y, t and p columns as CSV or .npz",
    rb"\x1f\x8b|\x28\xb5\x2f\xfd|BZh|\xfd7zXZ|7z\xbc|.{257}ustar": "is an archive. Unpack it first",
    rb"\xff\xfe|\xfe\xff": "is UTF-16 text. Save it as UTF-8",
    rb"\x80[\x02-\x05]": "is a pickle, which evseg never loads. Save its x, y, t and p columns as .npz",
    rb"\x89PNG|\xff\xd8\xff|RIFF|....ftyp|\x1a\x45\xdf\xa3": (
        "is an image or a video. `evseg simulate frames` turns footage into events"
    ),
}


def reader_for(path: Path) -> Callable[[Path, Hints], Source]:
    module, function = _reader_name(path).rsplit(".", 1)
    return getattr(import_module(f"evseg.formats.{module}"), function)


def _reader_name(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if not start:
        raise InputError(f"{path} is empty. Copy or record it again.")
    for signature, reader in _READERS.items():
        if re.match(signature, start, re.DOTALL):
            return reader
    for signature, advice in _OTHERS.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{path} {advice}.")
    if start.startswith(b"% ") and (_BINARY.search(start) or path.suffix.lower() == ".raw"):
        return "cameras.prophesee.read"
    if not _BINARY.search(start[:1024]):
        return "tables.text.read"
    raise InputError(
        f"{path} is in no format that evseg knows: Prophesee RAW and DAT, AEDAT 2 and 4, ROS bags, HDF5, "
        "MAT, NumPy and text. Export its events as CSV, with the headings x, y, t_us and p."
    )
