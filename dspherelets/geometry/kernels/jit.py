"""The one place that says how kernels are compiled, and how compiled code is kept.

A first fit waits for the compiler. To keep that short, write loops in place of NumPy's array
expressions, sorts and copies, and pass None for an option that is off: a branch under
`if option is not None` is then not compiled. A helper is compiled again for each kind of kernel
that calls it.
"""

import hashlib
import logging
import pickle
import re
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import locket
import numba
import platformdirs
from numba.core import event
from numba.extending import overload

F = TypeVar("F", bound=Callable[..., Any])

_REORDERED = {"reassoc", "contract", "nsz"}
_CONFIG: Any = numba.config
_CONFIG_LOCK = threading.Lock()


def kernel(function: F) -> F:
    """Compile with the GIL released and floating-point operations in the written order."""
    return cast(F, Kernel(function, fastmath=False))


def summing_kernel(function: F) -> F:
    """Compile a loop whose sums may be reordered, so that it vectorises."""
    return cast(F, Kernel(function, fastmath=_REORDERED))


def inlined(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return cast(F, Kernel(function, forceinline=True))


def inlined_summing(function: F) -> F:
    """Compile a helper into each summing kernel that calls it."""
    return cast(F, Kernel(function, forceinline=True, fastmath=_REORDERED))


def unless_three(size: int) -> int | None:
    """Return a size for a kernel that is compiled apart for 3, with its short loops unrolled.

    The kernel starts with `size = 3 if given is None else given`, and so must any helper that
    has such loops. A constant that is passed to a helper comes too late for the optimiser.
    """
    return None if size == 3 else size


class Kernel:
    """A compiled function, whose calls no fault of the cache can fail."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        update_wrapper(self, function)
        options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        self.function, self._options = function, options
        # Other kernels call this form, which is cached as a part of them. A jitted function would
        # be compiled again for each constant argument.
        overload(self, jit_options=cast(Any, options), strict=False)(lambda *_, **__: function)
        self.folder = _folder_of(function)

    @cached_property
    def entry(self) -> Any:
        """What Python calls. Most kernels never need one, and it is slow to set up."""
        if self.folder is None:
            return numba.njit(self.function, **self._options)
        return _cached(self.function, self._options)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        # Kernels touch no files, so these errors are the cache's, and the kernel has not run.
        try:
            return self._call_cached(arguments, keywords)
        except OSError:
            _warn_of_no_cache()
            self.entry, self.folder = numba.njit(self.function, **self._options), None
            return self.entry(*arguments, **keywords)

    def _call_cached(self, arguments: Any, keywords: Any) -> Any:
        folder = _TURN.folder = self.folder
        try:
            return self.entry(*arguments, **keywords)
        except (EOFError, pickle.UnpicklingError):
            assert folder
            for damaged in folder.glob("*.nb[ic]"):
                damaged.unlink(missing_ok=True)
            return self.entry(*arguments, **keywords)
        finally:
            _TURN.folder = None

    def __reduce__(self) -> str:
        return self.function.__qualname__


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Return a function that Numba caches where `Locator` says. Other functions are unaffected."""
    with _CONFIG_LOCK:
        usual = _CONFIG.CACHE_LOCATOR_CLASSES
        _CONFIG.CACHE_LOCATOR_CLASSES = f"{__name__}.Locator"
        try:
            return numba.njit(function, cache=True, **options)
        finally:
            _CONFIG.CACHE_LOCATOR_CLASSES = usual


class Locator:
    """Numba's hook for the place of a cache. Numba's own miss a change in a called kernel."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def from_function(cls, function: Callable[..., Any], _: str) -> Self | None:
        """Return the locator of a kernel."""
        folder = _folder_of(function)
        return cls(folder) if folder else None

    def ensure_cache_path(self) -> None:
        """Make the kernel's folder."""
        self.folder.mkdir(parents=True, exist_ok=True)

    def get_cache_path(self) -> str:
        """Return the kernel's folder."""
        return str(self.folder)

    def get_source_stamp(self) -> str:
        """Return a constant, since other sources have another folder."""
        return ""

    get_disambiguator = get_source_stamp


class _Turn(threading.local, event.Listener):
    """Locks a kernel's folder while this thread loads, compiles or saves the kernel.

    Numba does not guard its index, so two processes could give one file to two signatures.
    """

    folder: Path | None = None
    depth = 0

    def on_start(self, _: event.Event) -> None:
        if self.folder is None:
            return
        if self.depth == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.lock = locket.lock_file(self.folder / "lock")
            self.lock.acquire()
        self.depth += 1

    def on_end(self, _: event.Event) -> None:
        if self.folder is None:
            return
        self.depth -= 1
        if self.depth == 0:
            self.lock.release()


_TURN = _Turn()
event.register("numba:compiler_lock", _TURN)


def awaits_compiling(module: str) -> bool:
    """Say whether a module's kernels can be cached, and none is yet."""
    folder = _folder_of_module(module)
    return folder is not None and not any(folder.glob("*/*.nbi"))


def _folder_of(function: Callable[..., Any]) -> Path | None:
    folder = _folder_of_module(function.__module__)
    return folder and folder / function.__name__


def _folder_of_module(module: str) -> Path | None:
    """Return where kernels are cached, by the content of their sources and not by their place."""
    root = _cache_root()
    return root and root / f"{module}-{_digest(module)[:16]}"


@cache
def _cache_root() -> Path | None:
    """Return the first that can be written: Numba's setting, the install, the user's cache."""
    chosen = [_CONFIG.CACHE_DIR] if _CONFIG.CACHE_DIR else []
    usual = [Path(__file__).with_name("__pycache__"), platformdirs.user_cache_dir("dspherelets")]
    for place in chosen + usual:
        root = Path(place, f"numba-{numba.__version__}").absolute()
        with suppress(OSError):
            root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return root
    _warn_of_no_cache()
    return None


@cache
def _digest(module: str) -> str:
    """Hash a module's source with those of the package's modules that it imports."""
    loader: Any = sys.modules[module].__loader__
    source = loader.get_data(sys.modules[module].__file__)
    imported = re.findall(rb"^from (dspherelets[\w.]*) import", source, re.M)
    parts = [_digest(name.decode()).encode() for name in imported]
    return hashlib.sha256(b"".join([source, *parts])).hexdigest()


@cache
def _warn_of_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "Compiled code cannot be cached, so every run compiles it again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write."
    )
