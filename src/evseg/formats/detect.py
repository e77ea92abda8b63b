"""The table of formats, and telling them apart by their content."""

import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from evseg.core.errors import InputError
from evseg.formats.ros.containers import is_bag
from evseg.formats.sequences.table import layout_of
from evseg.formats.source import Hints, Source

_START_BYTES = 1 << 16
_CONTROL_CODES = rb"\x00-\x08\x0e-\x19\x1c-\x1f"  # Text holds none of these.


class Format(NamedTuple):
    """A file is in a format if its start matches `signature` and it passes `test`. A folder has no start."""

    name: str
    reader: str
    """A function in this package. It is imported on demand, so a file waits only for its own libraries."""
    signature: bytes | None
    suffixes: str = ""
    """A search of a folder takes the files that have one of these."""
    test: Callable[[Path], object] = Path.exists

    def read(self, path: Path, hints: Hints) -> Source:
        return _on_demand(self.reader)(path, hints)


def _on_demand(name: str) -> Callable[..., Any]:
    module, function = name.rsplit(".", 1)
    return lambda *arguments: getattr(import_module(f"evseg.formats.{module}"), function)(*arguments)


def _named(suffix: str) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() == suffix


_BINARY = rb".{,1023}[%s]" % _CONTROL_CODES
_PACKED_TEXT = rb"\x1f\x8b\x08|BZh|\xfd7zXZ|\xff\xfe|\xfe\xff"  # Compressed, or UTF-16.
_RAW = Format("Prophesee RAW", "cameras.prophesee.read", rb"% ", ".raw", _named(".raw"))
_MAT = rb"MATLAB \d\.\d MAT-file"
_HDF5 = rb"(.{512}|.{1024}|.{2048})?\x89HDF\r\n"
_ZIP = rb"PK\x03\x04"
FORMATS = (  # The first row that fits is taken.
    Format("ROS bag", "ros.bag.read", None, test=is_bag),
    Format("a dataset's sequence", "sequences.table.read", None, test=layout_of),
    Format("a dataset's sequence", "sequences.table.read", b"|".join((_MAT, _HDF5, _ZIP)), test=layout_of),
    Format("MAT", "tables.matlab.read", _MAT, ".mat"),
    Format("HDF5", "hdf5.reader.read", _HDF5, ".h5 .hdf5"),
    Format("AEDAT 2", "cameras.aedat2.read", rb"#!AER-DAT2", ".aedat .aedat2"),
    Format("AEDAT 3.1", "cameras.aedat3.read", rb"#!AER-DAT3\.1\r\n", ".aedat .aedat3"),
    Format("AEDAT 4", "cameras.aedat4.read", rb"#!AER-DAT4\.0\r\n", ".aedat4"),
    Format("ROS bag", "ros.bag.read", rb"#ROSBAG V2\.0\n|\x89MCAP0|SQLite format 3\0", ".bag .mcap .db3"),
    Format("NumPy", "tables.numpy_files.read_npy", rb"\x93NUMPY", ".npy"),
    Format("NumPy", "tables.numpy_files.read_npz", _ZIP, ".npz"),
    Format("Parquet", "tables.parquet.read", rb"PAR1", ".parquet"),
    Format("Event Stream", "cameras.event_stream.read", rb"Event Stream[\x00-\x08]", ".es"),
    Format("N-MNIST", "cameras.nmnist.read", _BINARY, test=_on_demand("cameras.nmnist.fits")),
    Format("text", "tables.text.read", _PACKED_TEXT),
    _RAW,
    _RAW._replace(signature=_BINARY, test=_on_demand("cameras.prophesee.is_headerless")),
    Format("Prophesee DAT", "cameras.prophesee.read", rb"%% .*?[%s]" % _CONTROL_CODES, ".dat"),
    Format("text", "tables.text.read", rb"(?!%s|#!AER-DAT|#ROS)." % _BINARY),
)
SUFFIXES = {suffix for row in FORMATS for suffix in row.suffixes.split()}

_UNSUPPORTED = {
    rb"#!AER-DAT": "is AEDAT 1 or 3.0. Open it in jAER, and record it again from there as AEDAT 2",
    rb"#ROSBAG|#ROSRECORD": "is a ROS bag older than version 2.0. Update it with `rosbag fix`",
    rb"ARROW1": "is an Arrow or Feather table. Save it as Parquet",
    rb"\x28\xb5\x2f\xfd|7z\xbc|.{257}ustar": "is an archive. Unpack it first",
    rb"\x80[\x02-\x05]": "is a pickle, which evseg never loads. Save its x, y, t and p columns as .npz",
    rb"\x89PNG|\xff\xd8\xff|RIFF|....ftyp|\x1a\x45\xdf\xa3": (
        "is an image or a video. `evseg simulate frames` turns footage into events"
    ),
    rb"\Z": "is empty. Copy or record it again",
}


def folder_format(folder: Path) -> Format | None:
    return next((row for row in FORMATS if row.signature is None and row.test(folder)), None)


def file_format(path: Path, hints: Hints) -> Format:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    for row in FORMATS:
        if row.signature and re.match(row.signature, start, re.DOTALL) and row.test(path):
            return row
    if hints.raw_encoding and start:
        return _RAW
    for signature, advice in _UNSUPPORTED.items():
        if re.match(signature, start, re.DOTALL):
            raise InputError(f"{path} {advice}.")
    names = ", ".join(dict.fromkeys(row.name for row in FORMATS))
    raise InputError(
        f"{path} is in no format that evseg knows: {names}. If it is Prophesee RAW with no header, give its "
        "--raw-encoding. Otherwise export its events as CSV, with the headings x, y, t_us and p."
    )
