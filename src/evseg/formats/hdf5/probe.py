"""Trying an HDF5 file in another process first, because damaged metadata can hang or crash the library.

One helper runs this file as a script, and serves every file that a process opens.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from math import prod
from pathlib import Path

import h5py

# CPU time for one object, and more in a large file. A slow disk or a busy machine uses none of it.
_SECONDS, _MOST_SECONDS, _BYTES_A_SECOND = 0.5, 5, 5e7
_LARGEST_READ_BYTES = 1 << 20


class _Helper:
    def __init__(self) -> None:
        self.forget()
        os.register_at_fork(after_in_child=self.forget)
        atexit.register(self.stop)

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with process:
                process.kill()

    def survives(self, path: Path) -> bool:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self.stop()
                self._process = subprocess.Popen(
                    [sys.executable, "-P", __file__],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    process_group=0,  # Ctrl-C must not pass for a crash.
                )
            assert self._process.stdin and self._process.stdout
            try:
                self._process.stdin.write(f"{json.dumps(str(path.absolute()))}\n".encode())
                return bool(self._process.stdout.read(1)) or self._process.wait() >= 0
            except BaseException:
                self.stop()  # Its late answer would be taken for the next file's.
                raise


survives = _Helper().survives if os.name == "posix" else Path.exists
"""Whether the library gets through the file's metadata. It may still report errors in it.

Windows has no timer of CPU time, so files are not tried there.
"""


def _visit(node: h5py.Group | h5py.Dataset, seen: set[object], seconds: float) -> None:
    """Asks for all that a reader may. An error is harmless, and the reader's own to report."""
    signal.setitimer(signal.ITIMER_PROF, seconds)  # The signal ends the process, even inside C code.
    if node.id in seen:
        return
    with suppress(Exception):
        for name in node.attrs:
            with suppress(Exception):
                node.attrs[name]
    if isinstance(node, h5py.Group):
        seen.add(node.id)
        names: list[bytes] = []
        with suppress(Exception):
            node.id.links.iterate(names.append)
        for name in names:
            with suppress(Exception):
                _visit(node[name], seen, seconds)
        return
    if node.chunks:
        with suppress(Exception):
            node.id.get_num_chunks()  # This walks the whole index of chunks.
    if node.size * node.dtype.itemsize <= _LARGEST_READ_BYTES and node.dtype.hasobject:
        node[()]
    elif prod(node.chunks or ()) * node.dtype.itemsize <= _LARGEST_READ_BYTES:
        node[(0,) * node.ndim]


def _serve() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for line in sys.stdin:
        with suppress(Exception):
            path = Path(json.loads(line))
            seconds = min(_SECONDS + path.stat().st_size / _BYTES_A_SECOND, _MOST_SECONDS)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            with h5py.File(path, locking=False) as file:
                _visit(file, set(), seconds)
        os.write(sys.stdout.fileno(), b".")


if __name__ == "__main__":
    _serve()
