"""Numba's `njit`, with a cache that also notices changes in other files. Every kernel uses this one.

Numba compiles constants and called kernels into a kernel, yet checks only the kernel's own file.
Each kind of array that a kernel allocates adds to its first run's compiling, so the stream's kernels are
given their arrays.
"""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from numbers import Number
from pathlib import Path
from pickle import UnpicklingError
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

_UNUSABLE = (OSError, EOFError, UnpicklingError, AttributeError, ImportError)
"""From a cache on a full disk, or that is another user's, was cut short, or names a class that has moved."""


def njit(*, cache: bool = False, **options: Any) -> Any:
    def compile_lazily(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(no_cfunc_wrapper=True, **options)(function)
        if cache:
            with suppress(RuntimeError):  # With no folder to write to, each process compiles for itself.
                kernel._cache = _Cache(function)
        return kernel

    return compile_lazily


helper = partial(njit, no_cpython_wrapper=True)
"""For a function that only kernels call. It compiles sooner, and is cached as a part of them."""


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first import all that its compiler needs, SciPy too, which takes half a second.

        Compiled code needs only the memory allocator.
        """
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except _UNUSABLE:
            return self.flush()

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except _UNUSABLE:
            self.flush()  # The index is written first, so it may now point to an older version's code.

    def flush(self) -> None:
        """Deletes the index, since a full disk has no room for an empty one."""
        with suppress(OSError):
            Path(self._cache_file._index_path).unlink()

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        package = self._py_func.__module__.partition(".")[0]
        digest = hashlib.sha256(b"\0".join(_compiled_in(self._py_func, package, set())))
        return *super()._index_key(signature, codegen), digest.hexdigest()


def _compiled_in(value: Any, package: str, seen: set[Any]) -> Iterator[bytes]:
    """A constant's value, or the file of one of the package's functions and all that the function names."""
    if isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, Number | str | bytes | np.generic | np.dtype | numba.types.Type):
        yield repr(value).encode()
    elif isinstance(value, tuple):
        for part in (*value, *getattr(value, "_fields", ())):
            yield from _compiled_in(part, package, seen)
    elif str(getattr(value, "__module__", "")).partition(".")[0] == package and callable(value):
        if (value := inspect.unwrap(value)) in seen or not hasattr(value, "__name__"):
            return
        seen.add(value)
        yield Path(inspect.getfile(value)).read_bytes()
        if inspect.isfunction(value):
            names = list(_names(value.__code__))
            used = [value.__globals__.get(name) for name in names]
            used += [vars(module).get(name) for module in used if inspect.ismodule(module) for name in names]
            closure = (cell.cell_contents for cell in value.__closure__ or ())
            yield from _compiled_in((*used, *closure, value.__defaults__), package, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names(inner)
