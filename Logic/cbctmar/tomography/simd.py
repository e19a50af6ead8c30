"""The inner loop of both projections, written as LLVM vector code.

With an upright detector, a column of voxels and a column of pixels map onto each other linearly. So
projecting either way means: blend two neighbouring columns, resample the blend at an even step, and add
it to a third column. Where the step is at most two samples, a vector's taps all lie in two registers
and are picked by a permute (AVX-512, AVX2). Otherwise, and on any other CPU, they are loaded in pairs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
_PERMUTES = "+avx2" in _FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
GAP = 48
"""Zeros before and after each stored column: the furthest that a whole vector reads past either end."""

_BITS = 23  # positions inside a window are fixed point, with this many bits of fraction
_F32, _I32, _I64 = ir.FloatType(), ir.IntType(32), ir.IntType(64)
_FLOATS, _INTS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_FAST = ("fast",)


def whole_vectors(length: int) -> int:
    """A length rounded up to whole cache lines, which hold whole vectors on any CPU."""
    return -(-length // 16) * 16


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 zeros that start on a cache line."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(shape)


class _Emitter:
    """Emits the loop for one call of `add_resampled`."""

    def __init__(self, builder: Any, target: Any, left: Any, right: Any, weights: list[Any]) -> None:
        self.b, self.target, self.columns, self.weights = builder, target, (left, right), weights

    def splat(self, value: Any, lanes: int = LANES) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, lanes), None)
        zeros = ir.Constant(ir.VectorType(_I32, lanes), None)
        return self.b.shuffle_vector(self.b.insert_element(empty, value, _I32(0)), empty, zeros)

    def pointer(self, base: Any, index: Any, kind: Any) -> Any:
        return self.b.bitcast(self.b.gep(base, [index]), kind.as_pointer())

    def call(self, name: str, *arguments: Any) -> Any:
        signature = ir.FunctionType(_FLOATS, [argument.type for argument in arguments])
        return self.b.call(cgutils.get_or_insert_function(self.b.module, signature, name), arguments)

    def blend(self, vectors: list[Any]) -> Any:
        left, right = (
            self.b.fmul(vector, self.splat(weight, vector.type.count), flags=_FAST)
            for vector, weight in zip(vectors, self.weights, strict=True)
        )
        return self.b.fadd(left, right, flags=_FAST)

    def permute(self, low: Any, high: Any, index: Any) -> Any:
        if LANES == 16:
            return self.call("llvm.x86.avx512.vpermi2var.ps.512", low, index, high)
        upper = self.b.icmp_signed("<", self.b.shl(index, _INTS(28)), _INTS(0))
        return self.b.select(upper, *(self.call("llvm.x86.avx2.permps", half, index) for half in (high, low)))

    def accumulate(self, vector: Any, below: Any, above: Any, fraction: Any) -> None:
        b = self.b
        pointer = self.pointer(self.target, b.mul(vector, _I64(LANES)), _FLOATS)
        rise = b.fmul(fraction, b.fsub(above, below, flags=_FAST), flags=_FAST)
        total = b.fadd(b.fadd(b.load(pointer, align=4), below, flags=_FAST), rise, flags=_FAST)
        b.store(total, pointer, align=4)

    def windowed(self, vectors: Any, start: Any, step: Any) -> None:
        b, mask = self.b, (1 << _BITS) - 1
        start, step = (b.fptosi(b.fmul(value, _F32(1 << _BITS)), _I64) for value in (start, step))
        ramp = b.mul(self.splat(b.trunc(step, _I32)), _INTS(list(range(LANES))))
        with cgutils.for_range(b, vectors) as loop:
            position = b.add(start, b.mul(loop.index, b.mul(step, _I64(LANES))))
            first = b.ashr(position, _I64(_BITS))
            low, high = (
                self.blend([b.load(self.pointer(column, at, _FLOATS), align=4) for column in self.columns])
                for at in (first, b.add(first, _I64(LANES)))
            )
            within = b.add(self.splat(b.and_(b.trunc(position, _I32), _I32(mask))), ramp)
            index = b.lshr(within, _INTS(_BITS))
            one_plus_fraction = b.bitcast(b.or_(b.and_(within, _INTS(mask)), _INTS(0x3F800000)), _FLOATS)
            taps = (self.permute(low, high, at) for at in (index, b.add(index, _INTS(1))))
            self.accumulate(loop.index, next(taps), next(taps), b.fsub(one_plus_fraction, _FLOATS(1.0)))

    def gathered(self, vectors: Any, start: Any, step: Any, length: Any) -> None:
        b, pairs = self.b, ir.VectorType(_F32, 2 * LANES)
        with cgutils.for_range(b, vectors) as loop:
            first = self.splat(b.sitofp(b.mul(loop.index, _I64(LANES)), _F32))
            lanes = b.fadd(first, _FLOATS([float(lane) for lane in range(LANES)]))
            position = b.fadd(self.splat(start), b.fmul(lanes, self.splat(step), flags=_FAST), flags=_FAST)
            for beyond, limit in (("<", _FLOATS(-1.0)), (">", self.splat(b.sitofp(length, _F32)))):
                position = b.select(b.fcmp_ordered(beyond, position, limit), limit, position)
            index = b.sub(b.fptosi(b.fadd(position, _FLOATS(1.0)), _INTS), _INTS(1))
            loaded = [ir.Constant(ir.VectorType(_I64, LANES), None)] * 2
            for lane in map(_I32, range(LANES)):
                at = b.extract_element(index, lane)
                loaded = [
                    b.insert_element(vector, b.load(self.pointer(column, at, _I64), align=4), lane)
                    for vector, column in zip(loaded, self.columns, strict=True)
                ]
            taps = self.blend([b.bitcast(vector, pairs) for vector in loaded])
            below, above = (b.shuffle_vector(taps, taps, _INTS(list(range(i, 2 * LANES, 2)))) for i in (0, 1))
            self.accumulate(loop.index, below, above, b.fsub(position, b.sitofp(index, _FLOATS)))


@intrinsic
def add_resampled(
    typing_context: Any,
    target: Any,
    at: Any,
    vectors: Any,
    source: Any,
    left: Any,
    right: Any,
    length: Any,
    left_weight: Any,
    right_weight: Any,
    start: Any,
    step: Any,
) -> Any:
    """For i below vectors * LANES: target[at + i] += blend(start + i * step).

    The blend is of the two columns of `length` samples at flat offsets `left` and `right` in `source`.
    Every vector must have a position between -1 and `length`, and `step` must be positive.
    """
    signature = types.void(target, types.int64, types.int64, source, *[types.int64] * 3, *[types.float32] * 4)

    def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        _, at, vectors, _, left, right, length, *weights, start, step = arguments
        to, of = (context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 3))
        emit = _Emitter(
            builder, builder.gep(to, [at]), builder.gep(of, [left]), builder.gep(of, [right]), weights
        )
        if _PERMUTES:
            with builder.if_else(builder.fcmp_ordered("<=", step, _F32(2.0)), likely=True) as (near, far):
                with near:
                    emit.windowed(vectors, start, step)
                with far:
                    emit.gathered(vectors, start, step, length)
        else:
            emit.gathered(vectors, start, step, length)
        return context.get_dummy_value()

    return signature, generate


@intrinsic
def prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line at a flat offset to be brought into the L2 cache. Any offset is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: list[Any]) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        pointer = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
        builder.call(function, [pointer, _I32(0), _I32(2), _I32(1)])
        return context.get_dummy_value()

    return types.void(array, types.int64), generate
