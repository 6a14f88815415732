"""Numba's disk cache, extended to read-only installs and to dependencies between files.

Numba uses a cache directory only if it is writable, and raises an error if none is. Here a read-only directory is
still read, and compiled code that cannot be saved is kept in memory.
"""

import hashlib
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import caching
from numba.core.runtime import rtsys

# Parsing the files would add 0.15 s to every command. A false match, as in a docstring, can only add a dependency.
_IMPORT_PATTERN = re.compile(r"\n *(?:lazy )?(?:from (\.*)([\w.]*) )?import (\([^)]*\)|.*)")


class _PopulatedDirectory:
    """Accepts a directory that has this kernel's index file, writable or not."""

    @classmethod
    def from_function(cls: Any, function: Any, source_path: str) -> Any:
        locator = cls(function, source_path)
        pattern = f"{Path(source_path).stem}.{function.__qualname__}-*.nbi"
        return locator if any(Path(locator.get_cache_path()).glob(pattern)) else None


class _PrecompiledUserLocator(_PopulatedDirectory, caching.UserProvidedCacheLocator):
    @classmethod
    def from_function(cls, function: Any, source_path: str) -> Any:
        return super().from_function(function, source_path) if os.environ.get("NUMBA_CACHE_DIR") else None


class _PrecompiledInTreeLocator(_PopulatedDirectory, caching.InTreeCacheLocator):
    pass


class _UnwritableLocator(caching.InTreeCacheLocator):
    @classmethod
    def from_function(cls, function: Any, source_path: str) -> Any:
        return cls(function, source_path)


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = (
        caching.UserProvidedCacheLocator,
        _PrecompiledUserLocator,
        caching.InTreeCacheLocator,
        _PrecompiledInTreeLocator,
        caching.UserWideCacheLocator,
        _UnwritableLocator,
    )


class KernelCache(caching.FunctionCache):
    """Treats an I/O error as a cache miss."""

    _impl_class = _CacheImplementation

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        # Numba would first import all of its lowering code, and SciPy's linear algebra. Only compilation needs them.
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, target_context)

    def _guard_against_spurious_io_errors(self) -> suppress:
        return suppress(OSError)


@cache
def compute_source_digest(module_name: str) -> str:
    """Hash a module's source and that of every module of its package that it imports, directly or transitively."""
    package_directory = Path(str(sys.modules[module_name.partition(".")[0]].__file__)).parent
    paths = [Path(str(sys.modules[module_name].__file__))]
    for path in paths:  # Breadth-first search: the list grows during the loop.
        paths += sorted(_find_imported_files(path, package_directory).difference(paths))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:8]


@cache
def _find_imported_files(path: Path, package_directory: Path) -> set[Path]:
    files: set[Path] = set()
    for dots, parent, names in _IMPORT_PATTERN.findall("\n" + path.read_text("utf-8")):
        if dots or package_directory.name in (parent or names):
            root = path.parents[len(dots) - 1] if dots else package_directory.parent
            files |= _find_module_files(root, parent)
            for name in re.findall(r"\w[\w.]*", names):
                files |= _find_module_files(root, f"{parent}.{name}")
    return files


@cache
def _find_module_files(root: Path, module_name: str) -> set[Path]:
    prefix = f"{root}/{module_name.replace('.', '/')}"
    return set(map(Path, filter(os.path.isfile, (f"{prefix}.py", f"{prefix}/__init__.py"))))
