"""The one place that says how kernels are compiled, and how compiled code is kept.

A first fit waits for the compiler. To keep that short, write loops in place of NumPy's array
expressions, sorts and copies, and pass None for an option that is off: a branch under
`if option is not None` is then not compiled.
"""

import hashlib
import logging
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

F = TypeVar("F", bound=Callable[..., Any])

_REORDERED = {"reassoc", "contract", "nsz"}


def kernel(function: F) -> F:
    """Compile with the GIL released and floating-point operations in the written order."""
    return _compile(function, fastmath=False)


def summing_kernel(function: F) -> F:
    """Compile a loop whose sums may be reordered, so that it vectorises."""
    return _compile(function, fastmath=_REORDERED)


def inlined(function: F) -> F:
    """Compile a small helper into each kernel that calls it."""
    return _compile(function, forceinline=True)


def inlined_summing(function: F) -> F:
    """Compile a helper into each summing kernel that calls it."""
    return _compile(function, forceinline=True, fastmath=_REORDERED)


def _compile(function: F, **options: Any) -> F:
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(F, _Entry(function, options))


class _Unlinked(JITCodeLibrary):
    """Code that only runs as a part of its callers, which optimise and assemble it.

    Numba would do both at every level of calls, which is a third of a first fit's wait.
    """

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None)  # Kernels keep no Python objects.

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _InnerCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _Unlinked(target.codegen(), "inner"), *others)


class _Inner(CPUDispatcher):
    """A kernel as other kernels call it, without the code that unpacks Python's arguments."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, {}, options, pipeline_class=_InnerCompiler)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Numba would compile a copy for each constant argument. Inlining folds those anyway.
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), kws)


class _Entry(CPUDispatcher):
    """A kernel as Python calls it."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function, {}, options)
        self.inner = _Inner(function, options | {"no_cpython_wrapper": True})
        try:
            self._cache = _Cache(function)
        except RuntimeError:  # Neither the install nor the home folder can be written.
            _warn_of_no_cache()

    @property
    def _numba_type_(self) -> Any:
        return numba.types.Dispatcher(self.inner)


class _Cache(FunctionCache):
    """Numba's cache, valid for the sources of a kernel's module and of all that it imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = numba.__version__, _digest(function.__module__)
        self._cache_file = _Files(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first import all that it can compile, a quarter of a second's work.
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except OSError:
            _warn_of_no_cache()


class _Files(IndexDataCacheFile):
    """A file for each signature. Numba's own index is raced by processes that start together."""

    def _name(self, key: Any) -> str:
        signature = hashlib.sha256(repr(key[:2]).encode()).hexdigest()[:16]
        return self._data_name_pattern.replace("{number:d}", signature)

    def save(self, key: Any, data: Any) -> None:
        self._save_data(self._name(key), (self._source_stamp, self._dump(data)))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Whatever is wrong with the file, compiling again mends it.
            stamp, content = self._load_data(self._name(key))
            return pickle.loads(content) if stamp == self._source_stamp else None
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
