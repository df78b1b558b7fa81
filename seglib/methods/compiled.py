"""JIT compilation with numba, for `*_kernel.py` modules, which are imported lazily.

numba's cache is not invalidated by an edit to a function in another file, so each kernel module
is self-contained.
"""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return a `numba.njit` decorator that releases the GIL and, if possible, caches on disk."""

    def compile_function(function: Callable[..., Any]) -> Any:
        """JIT-compile `function`, without the disk cache if no directory is writable."""
        try:
            return numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # neither the package directory nor the home directory is writable
            return numba.njit(nogil=True, **options)(function)

    return compile_function
