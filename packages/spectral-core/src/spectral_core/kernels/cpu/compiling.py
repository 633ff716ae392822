"""How kernels are compiled: lazily, once for each dtype, and cached on disk."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import loads
from numba.core.types.misc import unliteral

Function = TypeVar("Function", bound=Callable[..., Any])

# No reference counts and no checks for division by zero: kernels work on raw memory, in IEEE.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_HERE = Path(__file__).parent
_SOURCES = [*sorted(_HERE.glob("*.py")), _HERE.parent / "problem.py"]
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()


class _CheckedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba's cache files, with a checksum. A damaged one counts as missing, and is replaced."""

    def save(self, key: Any, data: Any) -> None:
        content = self._dump(data)
        super().save(key, (_checksum(key, content), content))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(Exception):  # Damaged bytes can raise nearly anything.
            checksum, content = super().load(key)
            if checksum == _checksum(key, content):
                return loads(content)
        return None

    def _load_index(self) -> Any:
        with contextlib.suppress(Exception):
            return dict(super()._load_index())
        return {}


def _checksum(key: Any, content: bytes) -> bytes:
    # With the key, since two processes that compile at once may give two kernels one file name.
    return hashlib.sha256(repr(key).encode() + content).digest()


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba watches only the kernel's own file, not those of the steps that it calls.
        return (*super()._index_key(signature, codegen), _DIGEST)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A full disk, or a file name that is damaged in the index, costs time and not the result.
        with contextlib.suppress(OSError, ValueError):
            super().save_overload(signature, compiled)


def step(function: Function) -> Function:
    """A function that only compiled code calls."""
    dispatcher = numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
    # Numba would compile it again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(unliteral, args)), kws)
    return cast(Function, dispatcher)


def kernel(*, reorder_sums: bool = False) -> Callable[[Function], Function]:
    """A function that Python calls, from many threads at once."""

    def decorate(function: Function) -> Function:
        fastmath = {"reassoc", "contract"} if reorder_sums else False
        dispatcher = numba.njit(nogil=True, fastmath=fastmath, **_OPTIONS)(function)
        with contextlib.suppress(RuntimeError):  # No folder is writable: compile in each process.
            dispatcher._cache = _Cache(function)
        return cast(Function, dispatcher)

    return decorate
