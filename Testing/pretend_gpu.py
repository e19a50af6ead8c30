"""A GPU that is not there: torch's CUDA tensors and ASTRA's one call, both played by the CPU.

Tensors stay in main memory but say that they are on "cuda", and are refused wherever real ones would be.
"""

import weakref
from contextlib import contextmanager
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from cbctmar.tomography import astra, backends
from cbctmar.tomography.cpu import CpuProjector

CUDA = torch.device("cuda", 0)
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}
INDEXING = {"__getitem__", "__setitem__"}


class PretendGpu(TorchFunctionMode):
    """Counts the bytes that are `uploaded` and `downloaded`, and runs out of memory beyond `capacity`."""

    def __init__(self, capacity):
        super().__init__()
        self.capacity, self.used, self.uploaded, self.downloaded = capacity, 0, 0, 0

    def holds(self, tensor):
        return hasattr(tensor.untyped_storage(), "on_gpu")

    def claim(self, tensor):
        storage = tensor.untyped_storage()
        if not self.holds(tensor):
            if self.used + storage.nbytes() > self.capacity:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
            storage.on_gpu = True
            self.used += storage.nbytes()
            weakref.finalize(storage, self.release, storage.nbytes())

    def release(self, size):
        self.used -= size

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and (field := function.__self__.__name__) in ("device", "is_cuda", "is_cpu"):
            there = self.holds(args[0])
            return {"device": CUDA if there else function(*args), "is_cuda": there, "is_cpu": not there}[
                field
            ]
        if name in ("untyped_storage", "_parse_to", "device"):
            return function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        there = any(map(self.holds, tensors))
        if name in ("numpy", "__array__") and there:
            raise TypeError("can't convert cuda:0 device type tensor to numpy.")

        target = {"cpu": "cpu", "cuda": "cuda"}.get(name)
        if name == "to":
            places = [a for a in args[1:] if isinstance(a, str | torch.device)]
            target = places[0] if places else ("cuda" if self.holds(tensors[-1]) else "cpu")
            args = ["cpu" if isinstance(a, str | torch.device) else a for a in args]
        if kwargs.get("device") is not None:
            target, kwargs["device"] = kwargs["device"], "cpu"
        if name == "__setitem__" and isinstance(args[2], torch.Tensor) and is_a_box(args[1]):
            name, args = "copy_", (args[0][args[1]], args[2])
            function = torch.Tensor.copy_
        if target is None and there:
            self.refuse_mixed(name, args, tensors)
        if name == "copy_":
            self.count(args[1], self.holds(args[0]))

        result = args[0] if name == "cuda" else function(*args, **kwargs)
        if target is not None and isinstance(result, torch.Tensor):
            wanted = torch.device(target).type == "cuda"
            if wanted != there and (tensors or name == "as_tensor"):
                self.count(tensors[0] if tensors else result, wanted)
                result = result.clone()
            there = wanted
        if there and name not in MAY_MIX:
            for leaf in tree_leaves(result):
                if isinstance(leaf, torch.Tensor):
                    self.claim(leaf)
        return result

    def refuse_mixed(self, name, args, tensors):
        if name in INDEXING and self.holds(args[0]):  # An index may come from main memory.
            tensors = [leaf for leaf in args[2:] if isinstance(leaf, torch.Tensor)]
        if name not in MAY_MIX and any(tensor.dim() and not self.holds(tensor) for tensor in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}.")
        operands = args[2:] if name in INDEXING else args
        if any(isinstance(operand, np.ndarray) for operand in operands):
            raise TypeError(f"{name} was given both an array and a tensor on the GPU.")

    def count(self, source, to_gpu):
        if self.holds(source) != to_gpu:
            self.uploaded += source.nbytes * to_gpu
            self.downloaded += source.nbytes * (not to_gpu)


def is_a_box(index):
    return all(
        isinstance(part, int | slice | type(...)) for part in (index if isinstance(index, tuple) else [index])
    )


def like_astra(data, out, grid, geometry, *, back):
    """ASTRA's layout, and the weight in its cone_bp.cu: voxel volume / pixel area x (sdd / depth) squared."""
    adds = isinstance(out, torch.Tensor)
    if adds:
        assert data.is_cuda and out.is_cuda
        with torch._C.DisableTorchFunction():
            data, out = data.numpy(), out.numpy()
    assert data.dtype == out.dtype == np.float32 and data.flags.c_contiguous and out.flags.c_contiguous
    if back:
        area = np.prod(geometry.pixel)
        result = CpuProjector().back(data.transpose(1, 0, 2), geometry, grid) * np.prod(grid.spacing) / area
    else:
        result = CpuProjector().forward(data, grid, geometry).transpose(1, 0, 2)
    assert result.shape == out.shape
    out[:] = out + result if adds else result


@contextmanager
def pretend_gpu(*, call=like_astra, capacity=10**11, cuda_in_torch=True):
    """Within this, `--backend astra` works and networks go to "cuda". Yields the `PretendGpu`."""
    gpu = PretendGpu(capacity)
    cuda = {
        "is_available": lambda: cuda_in_torch,
        "mem_get_info": lambda: (gpu.capacity - gpu.used, gpu.capacity),
        "get_device_capability": lambda device: (7, 5),
        "is_bf16_supported": lambda *_, **__: True,
        "empty_cache": lambda: None,
    }
    backends.best_projector.cache_clear()
    try:
        with (
            mock.patch.multiple(astra, why_unavailable=lambda: None, run_astra=call),
            mock.patch.multiple(backends, why_unavailable=lambda: None),
            mock.patch.multiple(torch.cuda, **cuda),
            gpu,
        ):
            yield gpu
    finally:
        backends.best_projector.cache_clear()
