"""Event files written the plain way, from the vendors' specifications, with none of evseg's code."""

import struct

import numpy as np
from hypothesis import strategies as st

from evseg.core.events import Events

WIDTH, HEIGHT = 346, 260
_EARLY = st.integers(0, 10**6)


def random_events(count=3000, start=1000, span=200_000, size=(WIDTH, HEIGHT), seed=0, **extras):
    """The last event is in the sensor's far corner."""
    rng = np.random.default_rng(seed)
    x, y = (np.append(rng.integers(0, side, count - 1), side - 1) for side in size)
    return Events(x, y, np.sort(start + rng.integers(0, span, count)), rng.integers(0, 2, count), **extras)


@st.composite
def event_batches(draw, start=_EARLY, longest_pause=10**6):
    pause = st.sampled_from([0, 0, 1, 63, 4096]) | st.integers(0, longest_pause)
    event = st.tuples(st.integers(0, WIDTH - 1), st.integers(0, HEIGHT - 1), pause, st.integers(0, 1))
    x, y, pauses, p = np.array(draw(st.lists(event, min_size=1, max_size=40))).T
    return Events(x, y, draw(start) + np.cumsum(pauses) - pauses[0], p)


def rows(events):
    return zip(*(column.tolist() for column in (events.x, events.y, events.t, events.p)), strict=True)


def assert_same(found, expected):
    assert found.columns().keys() == expected.columns().keys()
    for name, values in expected.columns().items():
        np.testing.assert_array_equal(found.columns()[name], values, err_msg=name)


def _header(*lines):
    return "".join(f"% {line}\n" for line in lines).encode()


def evt2_words(events):
    for x, y, t, p in rows(events):
        yield 0x8 << 28 | (t >> 6) % 2**28
        yield from [0xA << 28 | 1] * (x % 3 == 0)  # A trigger.
        yield p << 28 | t % 64 << 22 | x << 11 | y


def evt2_file(events):
    return _header("evt 2.0", f"geometry {WIDTH}x{HEIGHT}") + np.array([*evt2_words(events)], "<u4").tobytes()


def evt21_file(events, legacy=False, stated=True):
    words = []
    for word in evt2_words(events):
        column = (word >> 11) % 32 if word >> 28 < 2 else None
        head, mask = (word, 0) if column is None else (word - (column << 11), 1 << column)
        words += [head, mask] if legacy else [mask, head]
    order = f";endianness={'legacy' if legacy else 'little'}" * stated
    return (
        _header(f"format EVT21{order};height={HEIGHT};width={WIDTH}", "end")
        + np.array(words, "<u4").tobytes()
    )


def evt3_words(events):
    """Takes turns between single events and both kinds of vector."""
    words = []
    for x, y, t, p in rows(events):
        words += [0x8000 | (t >> 12) % 4096, 0x6000 | t % 4096, y, 0xA001]
        bit = x % 32
        vectors = [0x4000 | (1 << bit) % 4096, 0x4000 | (1 << bit >> 12) % 4096, 0x5000 | 1 << bit >> 24]
        words += [0x2000 | p << 11 | x] if y % 2 else [0x3000 | p << 11 | x - bit, *vectors]
    return np.array(words, "<u2").tobytes()


def evt3_file(events):
    return _header("evt 3.0", f"format EVT3;height={HEIGHT};width={WIDTH}", "end") + evt3_words(events)


def dat_file(events):
    header = _header("Data file containing CD events.", "Version 2", f"Height {HEIGHT}", f"Width {WIDTH}")
    body = (struct.pack("<II", t % 2**32, p << 28 | y << 14 | x) for x, y, t, p in rows(events))
    return header + b"\x0c\x08" + b"".join(body)


def aedat2_file(events, chip="eu.seebetter.ini.chips.davis.Davis346B", packed=None):
    """`packed` is the size of one of jAER's generic sensors, and the shift of its row."""
    body = []
    for x, y, t, p in rows(events):
        if packed:
            width, height, shift = packed
            addresses = [height - 1 - y << shift | width - 1 - x << 1 | p]
        elif "DVS128" in chip:
            addresses = [127 - y << 8 | 127 - x << 1 | 1 - p, 1 << 15]
        else:
            addresses = [HEIGHT - 1 - y << 22 | WIDTH - 1 - x << 12 | p << 11, 1 << 31 | 77, 1 << 10]
        body += [struct.pack(">II", address, t % 2**32) for address in addresses]
    return ("#!AER-DAT2.0\r\n" + f"# AEChip: {chip}\r\n" * bool(chip)).encode() + b"".join(body)


def aedat3_file(events, chip="DVS128"):
    """Each packet has an event marked as invalid and a spare slot, and a packet of another kind after it."""
    packets = []
    for overflows in np.unique(events.t >> 31).tolist():
        part = events[events.t >> 31 == overflows]
        body = [struct.pack("<II", x << 17 | y << 2 | p << 1 | 1, t % 2**31) for x, y, t, p in rows(part)]
        count = len(body) + 1
        packets += [struct.pack("<2h6i", 1, 1, 8, 4, overflows, count + 1, count, count - 1), *body]
        packets += [
            struct.pack("<4I", 1 << 17, 0, 1, 0),
            struct.pack("<2h6i2I", 0, 1, 8, 4, 0, 1, 1, 1, 1, 0),
        ]
    header = f"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: {chip}\r\n#!END-HEADER\r\n"
    return header.encode() + b"".join(packets)


def event_stream_file(events, atis=False):
    body, now = [], 0
    for x, y, t, p in rows(events):
        overflows, step = divmod(t - now, 63 if atis else 127)
        if atis:  # With an exposure measurement after each event.
            body += [b"\xff" * (overflows // 3), bytes([0xFC | overflows % 3])]
            body += [struct.pack("<BHHBHH", step << 2 | p << 1, x, y, 1, x, y)]
        else:
            body += [b"\xff" * overflows, b"\xfe", struct.pack("<BHH", step << 1 | p, x, y)]
        now = t
    return b"Event Stream\2\0\0" + struct.pack("<BHH", 1 + atis, WIDTH, HEIGHT) + b"".join(body)


def _flatbuffer(fields):
    """A size-prefixed root table. A field is a struct code and a value, or a vector's length and bytes."""
    slots, table, tail = [0] * (max(fields) + 1), b"", b""
    for number, (code, value) in fields.items():
        slots[number] = 8 + len(table)
        if isinstance(code, int):
            code, value, tail = (
                "I",
                8 * len(fields) - len(table) + 4 + len(tail),
                tail + struct.pack("<4xI", code) + value,
            )
        table += struct.pack(f"<{code}", value).ljust(8, b"\0")
    vtable = struct.pack(f"<HH{len(slots)}H", 4 + 2 * len(slots), 8 + len(table), *slots).ljust(28, b"\0")
    return vtable, struct.pack("<i4x", 28) + table + tail


def _packet(identifier, fields):
    vtable, table = _flatbuffer(fields)
    body = struct.pack("<I", 36) + identifier + vtable + table
    return struct.pack("<I", len(body)) + body


def aedat4_file(events, frames=(), compress=bytes, compression=0, streams=(("EVTS", "a"), ("FRME", "a"))):
    """With no closing index, as a recorder leaves it while it runs. Frames are a time and a BGR image."""
    size = f'<attr key="sizeX" type="int">{WIDTH}</attr><attr key="sizeY" type="int">{HEIGHT}</attr>'
    nodes = "".join(
        f'<node name="{number}"><attr key="typeIdentifier">{kind}</attr>'
        f'<node name="info">{size}<attr key="source">{camera}</attr></node></node>'
        for number, (kind, camera) in enumerate(streams)
    )
    description = f'<dv version="2.0"><node name="outInfo">{nodes}</node></dv>'.encode()
    header = _packet(
        b"IOHE", {0: ("i", compression), 1: ("q", -1), 2: (len(description), description + b"\0")}
    )
    packets = []
    for t, image in frames:
        fields = {
            0: ("q", t),
            5: ("b", 16),
            6: ("h", WIDTH),
            7: ("h", HEIGHT),
            10: (image.size, image.tobytes()),
        }
        packets.append((1, _packet(b"FRME", fields)))
    for first in range(0, len(events), 500):
        part = events[first : first + 500]
        body = b"".join(struct.pack("<qhh?3x", t, x, y, p) for x, y, t, p in rows(part))
        packets.append((0, _packet(b"EVTS", {0: (len(part), body)})))
    packed = ((stream, compress(packet)) for stream, packet in packets)
    return (
        b"#!AER-DAT4.0\r\n" + header + b"".join(struct.pack("<ii", s, len(data)) + data for s, data in packed)
    )


_MESSAGES = {
    "dvs_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
    "dvs_msgs/msg/EventArray": "std_msgs/Header header\nuint32 height\nuint32 width\ndvs_msgs/Event[] events",
    "event_camera_msgs/msg/EventPacket": "std_msgs/Header header\nuint32 height\nuint32 width\nuint64 seq\n"
    "uint64 time_base\nstring encoding\nbool is_bigendian\nuint8[] events",
}


def _payload(encoding, events):
    """The packet's time base in ns, and its bytes."""
    base = int(events.t[0])
    if encoding == "libcaer":
        base -= base % 2**31
        body = (struct.pack("<Ii", x << 17 | y << 2 | p << 1 | 1, t % 2**31) for x, y, t, p in rows(events))
    elif encoding == "libcaer_cmp":
        body = (
            struct.pack("<3H", t - base >> 12, 0x1000 | (t - base) % 4096, 0x2000 | x)
            + (
                struct.pack("<H", 0x3000 | p << 11 | y)
                if x % 2
                else struct.pack("<2H", 0x4000 | p << 11 | y - y % 8, 0x5000 | 1 << y % 8)
            )
            for x, y, t, p in rows(events)
        )
    elif encoding == "evt3":
        return 0, evt3_words(events)
    else:
        body = (
            struct.pack("<Q", p << 63 | y << 48 | x << 32 | (t - base) * 1000) for x, y, t, p in rows(events)
        )
    return base * 1000, b"".join(body)


def write_bag(path, container, encoding, topics, compression=None):
    """Through `rosbags`, in packets of 100 events. `container` is ros1, SQLITE3 or MCAP."""
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    ros1 = container == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.LATEST)
    for name, definition in _MESSAGES.items():
        store.register(get_types_from_msg(definition, name))
    kind = "dvs_msgs/msg/EventArray" if encoding == "dvs_msgs" else "event_camera_msgs/msg/EventPacket"

    def time(t):
        return store.types["builtin_interfaces/msg/Time"](t // 10**6, t % 10**6 * 1000)

    def message(events):
        header = store.types["std_msgs/msg/Header"](*[0] * ros1, time(int(events.t[0])), "camera")
        if encoding == "dvs_msgs":
            listed = [
                store.types["dvs_msgs/msg/Event"](x, y, time(t), bool(p)) for x, y, t, p in rows(events)
            ]
            return store.types[kind](header, HEIGHT, WIDTH, listed)
        base, data = _payload(encoding, events)
        return store.types[kind](
            header, HEIGHT, WIDTH, 0, base, encoding, False, np.frombuffer(data, np.uint8)
        )

    if ros1:
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = 4000
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        writer = rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[container])
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        for topic, events in topics.items():
            connection = writer.add_connection(topic, kind, typestore=store)
            for first in range(0, len(events), 100):
                serialize = store.serialize_ros1 if ros1 else store.serialize_cdr
                data = serialize(message(events[first : first + 100]), kind)
                writer.write(connection, int(events.t[first]) * 1000, data)
    return path
