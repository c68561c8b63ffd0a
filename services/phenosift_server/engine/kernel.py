"""Decorators that compile numerical loops with numba.

numba invalidates its cache only when a kernel's own file changes, so no kernel calls one in another file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Array = TypeVar("Array", bound=np.ndarray[Any, Any])


def kernel(function: Function) -> Function:
    """Compile `function` to run without the GIL.

    Division follows NumPy's rules, since a check for zero prevents vectorization.
    """
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy")(function))


def non_allocating_kernel(function: Function) -> Function:
    """Compile a `kernel` without reference counting, which dominates short steps. It must not allocate."""
    return cast(Function, numba.njit(nogil=True, cache=True, error_model="numpy", _nrt=False)(function))


def gil_holding_kernel(function: Function) -> Function:
    """Compile `function` with bounds checks, to hold the GIL: under load, reacquiring it outlasts the call."""
    return cast(Function, numba.njit(cache=True, boundscheck=True)(function))


def subroutine(function: Function) -> Function:
    """Compile `function` for inlining into kernels, without reference counting. It must not allocate."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(error_model="numpy", forceinline=True, **options)(function))


def to_read_only(array: Array, dtype: type | None = None) -> Array:
    """Return `array` as read-only and C-contiguous, copying only if its layout or `dtype` differs.

    numba compiles separately for writable and read-only arguments, and an array from another process may be
    either. Passing every input through this function gives a kernel a single signature.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return cast(Array, view)
