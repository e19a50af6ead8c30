"""NumPy arrays and torch tensors alike. torch is imported only once a tensor is wanted.

Data is in one of two places: in main memory, where the compiled kernels work on it, or on a GPU.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from functools import wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from .runtime.progress import run_threaded

if TYPE_CHECKING:
    from torch import Tensor, device

    Device: TypeAlias = str | device

Array: TypeAlias = "np.ndarray | Tensor"
Kind = TypeVar("Kind", bound=Array)
"""An array or a tensor, for functions that return the kind they are given."""
Function = TypeVar("Function", bound=Callable[..., Any])


def is_tensor(value: object) -> bool:
    return hasattr(value, "is_cuda")


def on_gpu(value: object) -> bool:
    return getattr(value, "is_cuda", False)


def library(array: Array) -> ModuleType:
    """numpy or torch, for the functions that both spell alike."""
    if not is_tensor(array):
        return np
    import torch

    return torch


def as_tensor(array: Array, device: Device | None = None) -> Tensor:
    """A tensor on `device`, or where the data is, which shares its memory if it can."""
    import torch

    if isinstance(array, np.ndarray):
        if min(array.strides, default=0) < 0:
            array = array.copy()
        if array.flags.writeable:
            array = torch.from_numpy(array)
        else:
            with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors
                array = torch.from_numpy(array)
    return array if device is None else array.to(device)


def as_numpy(array: Array) -> np.ndarray:
    """The data in main memory, not copied if it is there already."""
    return cast("Tensor", array).detach().cpu().numpy() if is_tensor(array) else cast(np.ndarray, array)


def moved(array: Array, device: str) -> Any:
    """The data as a projector works on it: an array for "cpu", and a tensor for a GPU."""
    return as_numpy(array) if device == "cpu" else as_tensor(array, device)


def like(array: Array, model: Kind) -> Kind:
    """The data as the kind of `model`, in the same place."""
    return cast(Kind, as_tensor(array, cast("Tensor", model).device) if is_tensor(model) else as_numpy(array))


def empty(shape: tuple[int, ...], model: Any, dtype: str = "float32") -> Any:
    """Unset values, as a tensor beside `model` if that is one."""
    if is_tensor(model):
        return model.new_empty(shape, dtype=getattr(library(model), dtype))
    return np.empty(shape, dtype)


def as_float32(array: Any, *, copy: bool = False) -> Any:
    if is_tensor(array):
        return array.to(library(array).float32, copy=copy)
    return array.astype(np.float32, copy=copy)


def take(array: Any, indices: np.ndarray, axis: int) -> Any:
    return array.index_select(axis, like(indices, array)) if is_tensor(array) else array.take(indices, axis)


def store(target: Any, values: Array) -> None:
    """Copy into `target` from wherever `values` are, with no copy between."""
    if is_tensor(values) or is_tensor(target):
        as_tensor(target).copy_(as_tensor(values))
    else:
        target[...] = values


def run_beside(data: Array, work: Callable[[Any], object], items: Iterable[Any]) -> None:
    """Call `work` on each item: in threads for data in main memory, and in turn for data on a GPU."""
    if on_gpu(data):
        for item in items:
            work(item)
    else:
        run_threaded(work, items)


def unwraps_cpu_tensors(function: Function) -> Function:
    """Pass tensors in main memory to a function as arrays, and make a tensor of its result, with no copy."""

    def in_main_memory(value: object) -> bool:
        return is_tensor(value) and not on_gpu(value)

    def unwrapped(value: Any) -> Any:
        return as_numpy(value) if in_main_memory(value) else value

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if not any(map(in_main_memory, (*arguments, *options.values()))):
            return function(*arguments, **options)
        result = function(*map(unwrapped, arguments), **{name: unwrapped(v) for name, v in options.items()})
        return as_tensor(result) if isinstance(result, np.ndarray) else result

    return cast(Function, call)
