"""The files that hold ROS messages: ROS 1 bags, MCAP and SQLite.

They are walked from the start and need no closing index, so what a crashed recorder left can be read.
"""

import re
import sqlite3
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, ClassVar, NamedTuple

from evseg.formats.packets import MAX_PACKET_BYTES, decompress, read_exactly, read_fields, until_cut
from evseg.formats.source import warn_cut_short


class Message(NamedTuple):
    topic: str
    time_ns: int
    data: bytes


class Topic(NamedTuple):
    name: str
    type: str


@dataclass(frozen=True)
class _RecordFile(ABC):
    """A file that declares each topic before its messages, and once more in a closing index."""

    path: Path
    signature: ClassVar[bytes]

    def topics(self) -> list[Topic]:
        for start in filter(None, (self._index_position(), len(self.signature))):
            if topics := [entry for entry in self._walk(start) if isinstance(entry, Topic)]:
                return topics
        return []

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        entries = self._walk(len(self.signature))
        return (entry for entry in entries if isinstance(entry, Message) and entry.topic in topics)

    @abstractmethod
    def _index_position(self) -> int:
        """0 if the recorder never wrote one."""

    @abstractmethod
    def _walk(self, start: int) -> Iterator[Topic | Message]: ...


class Ros1File(_RecordFile):
    """wiki.ros.org/Bags/Format/2.0"""

    signature = b"#ROSBAG V2.0\n"
    _MESSAGE, _CHUNK, _CONNECTION = b"\x02", b"\x05", b"\x07"

    def _index_position(self) -> int:
        with self.path.open("rb") as file:
            file.seek(len(self.signature))
            return int.from_bytes(self._fields(_sized(file))["index_pos"], "little")

    def _walk(self, start: int) -> Iterator[Topic | Message]:
        names = {}
        with self.path.open("rb") as file, until_cut(self.path):
            file.seek(start)
            for fields, data in self._records(file, self.path.stat().st_size, outermost=True):
                if fields["op"] == self._CONNECTION:
                    name = names[fields["conn"]] = fields["topic"].decode()
                    yield Topic(name, self._fields(data)["type"].decode().replace("/", "/msg/"))
                elif fields["op"] == self._MESSAGE:
                    seconds, nanoseconds = read_fields(BytesIO(fields["time"]), "<II")
                    yield Message(names[fields["conn"]], seconds * 10**9 + nanoseconds, data)

    def _records(self, file: BinaryIO, end: int, outermost: bool) -> Iterator[tuple[dict[str, bytes], bytes]]:
        while file.tell() < end:
            fields = self._fields(_sized(file))
            if fields["op"] != self._CHUNK or not outermost:
                yield fields, _sized(file)
                continue
            (size,) = read_fields(file, "<I")  # Still 0 in the chunk that a crash interrupted.
            packed = file.read(min(size or MAX_PACKET_BYTES, MAX_PACKET_BYTES, end - file.tell()))
            chunk = decompress(packed, fields["compression"].decode())
            yield from self._records(BytesIO(chunk), len(chunk), outermost=False)
            if len(packed) != size:
                raise EOFError

    @staticmethod
    def _fields(header: bytes) -> dict[str, bytes]:
        stream, fields = BytesIO(header), {}
        while stream.tell() < len(header):
            name, _, value = _sized(stream).partition(b"=")
            fields[name.decode()] = value
        if not fields:  # The zeros that a power cut leaves.
            raise EOFError
        return fields


class McapFile(_RecordFile):
    """mcap.dev/spec"""

    signature = b"\x89MCAP0\r\n"
    _FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = range(2, 7)
    _SUMMARY_POINTER_FROM_END = 28

    def _index_position(self) -> int:
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - self._SUMMARY_POINTER_FROM_END))
            summary, signature = read_fields(file, "<Q12x8s")
        return summary if signature == self.signature else 0

    def _walk(self, start: int) -> Iterator[Topic | Message]:
        types, names = {0: ""}, {}
        with self.path.open("rb") as file, until_cut(self.path):
            file.seek(start)
            for kind, record in self._records(file, self.path.stat().st_size, outermost=True):
                if kind == self._SCHEMA:
                    (schema,) = read_fields(record, "<H")
                    types[schema] = _sized(record).decode()
                elif kind == self._CHANNEL:
                    channel, schema = read_fields(record, "<HH")
                    names[channel] = _sized(record).decode()
                    yield Topic(names[channel], types[schema])
                elif kind == self._MESSAGE:
                    channel, time_ns = read_fields(record, "<H4xQ8x")
                    yield Message(names[channel], time_ns, record.read())
                elif kind == self._FOOTER:
                    return
            raise EOFError

    def _records(self, file: BinaryIO, end: int, outermost: bool) -> Iterator[tuple[int, BinaryIO]]:
        while file.tell() < end:
            kind, size = read_fields(file, "<BQ")
            if not kind:  # The zeros that a power cut leaves.
                raise EOFError
            if kind != self._CHUNK or not outermost:
                yield kind, BytesIO(read_exactly(file, size))
                continue
            record = BytesIO(read_exactly(file, min(size, end - file.tell())))
            record.seek(28)  # Past the chunk's times, size and checksum.
            compression = _sized(record).decode()
            (size,) = read_fields(record, "<Q")
            chunk = decompress(record.read(size), compression)
            yield from self._records(BytesIO(chunk), len(chunk), outermost=False)


@dataclass(frozen=True)
class SqliteFile:
    path: Path
    signature = b"SQLite format 3\0"

    def topics(self) -> list[Topic]:
        return [Topic(str(name), str(kind)) for name, kind in self._query("SELECT name, type FROM topics")]

    def messages(self, topics: Collection[str]) -> Iterator[Message]:
        query = (
            "SELECT name, timestamp, CAST(IFNULL(data, '') AS BLOB) FROM messages "
            "CROSS JOIN topics ON topic_id = topics.id "
            f"WHERE name IN ({', '.join('?' * len(topics))}) ORDER BY messages.id"
        )
        messages = map(Message._make, self._query(query, *topics))
        with self.path.open("rb") as file:
            (page_bytes,) = read_fields(file, ">16xH")
        page_bytes = page_bytes if page_bytes > 1 else 1 << 16
        if self.path.stat().st_size % page_bytes:
            return self._before_last_page(messages, page_bytes)
        return messages

    def _before_last_page(self, messages: Iterator[Message], page_bytes: int) -> Iterator[Message]:
        """SQLite reads zeros for the missing part of a page, so a page's worth of last rows is left out."""
        waiting, waiting_bytes = deque[Message](), 0
        for message in messages:
            waiting.append(message)
            waiting_bytes += len(message.data)
            while waiting_bytes - len(waiting[0].data) >= page_bytes:
                waiting_bytes -= len(waiting[0].data)
                yield waiting.popleft()
        warn_cut_short(self.path, f"at byte {self.path.stat().st_size:,}")

    def _query(self, query: str, *values: str) -> Iterator[tuple]:
        # An immutable database leaves no lock files, but would hide a crashed recorder's write-ahead log.
        mode = "mode=ro" if self.path.with_name(f"{self.path.name}-wal").exists() else "immutable=1"
        address, rows = f"{self.path.absolute().as_uri()}?{mode}", 0
        with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as db, until_cut(self.path):
            try:
                db.execute("PRAGMA writable_schema = ON")  # Reads on when the file is shorter than it claims.
                for row in db.execute(query, values):
                    rows += 1
                    yield row
            except sqlite3.DatabaseError as error:
                raise EOFError if rows else ValueError(f"SQLite says: {error}") from error


BagFile = Ros1File | McapFile | SqliteFile


def is_bag(path: Path) -> bool:
    return bool(bag_files(path)) or is_compressed_bag(path)


def is_compressed_bag(path: Path) -> bool:
    return (path / "metadata.yaml").exists() and any(path.glob("*.zstd"))


def bag_files(path: Path) -> tuple[BagFile, ...]:
    """A ROS 2 folder's files are NAME_0, NAME_1 and so on. A crash leaves no metadata.yaml to list them."""
    if not path.is_dir():
        return (file,) if path.is_file() and (file := _bag_file(path)) else ()
    entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    parts = [entry for entry in entries if entry.suffix in (".db3", ".mcap") and entry.is_file()]
    names = {re.sub(r"(_\d+)?\.(mcap|db3(-wal|-shm|-journal)?)$", "/", entry.name) for entry in entries}
    if not ((path / "metadata.yaml").exists() or (len(names) == 1 and names.pop().endswith("/"))):
        return ()
    return tuple(filter(None, map(_bag_file, sorted(parts, key=lambda part: (len(part.name), part.name)))))


def _bag_file(path: Path) -> BagFile | None:
    with path.open("rb") as file:
        start = file.read(16)
    kinds = Ros1File, McapFile, SqliteFile
    return next((kind(path) for kind in kinds if start.startswith(kind.signature)), None)


def _sized(file: BinaryIO) -> bytes:
    return read_exactly(file, *read_fields(file, "<I"))
