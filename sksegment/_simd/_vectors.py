"""A numba type for a SIMD vector, and its operations.

numba vectorises only innermost loops, so a filter written with scalars goes through memory at
every tap. LLVM lowers these operations to the processor's vector instructions.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model

from sksegment.core import compiled

LANES = 16
#: An eighth of the registers: enough to hide an operation's latency, and six of them still fit.
WIDE_LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 16

_intrinsic: Any = intrinsic  # Callers omit the typing context, which mypy cannot know.
_Operands = Sequence[ir.Value]
_Definition = tuple[Signature, Callable[..., ir.Value | None]]


class _VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        super().__init__(f"Vector{lanes}")
        self.lanes = lanes

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType(), self.lanes)

    def make_shuffle_mask(self, values: list[int] | None) -> ir.Constant:
        return ir.VectorType(ir.IntType(32), self.lanes)(values)


register_model(_VectorType)(
    lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm)
)


def _get_vector_pointer(
    context: BaseContext,
    builder: ir.IRBuilder,
    array: types.Array,
    args: _Operands,
    vector_type: _VectorType,
) -> ir.Value:
    data = context.make_array(array)(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), vector_type.llvm.as_pointer())


def _define_load(array: types.Array, vector_type: _VectorType) -> _Definition:
    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: _Operands
    ) -> ir.Value:
        return builder.load(
            _get_vector_pointer(context, builder, array, args, vector_type), align=4
        )

    return vector_type(array, types.intp), emit_ir


@_intrinsic
def load_vector(_: object, array: types.Array, offset: types.Integer) -> _Definition:
    """Load `LANES` values from a contiguous float32 array at a flat offset, unchecked."""
    return _define_load(array, _VectorType(LANES))


@_intrinsic
def load_wide(_: object, array: types.Array, offset: types.Integer) -> _Definition:
    """Load `WIDE_LANES` values from a contiguous float32 array at a flat offset, unchecked."""
    return _define_load(array, _VectorType(WIDE_LANES))


@_intrinsic
def store_vector(
    _: object, array: types.Array, offset: types.Integer, values: _VectorType
) -> _Definition:
    """Store a vector in a contiguous float32 array at a flat offset, unchecked."""

    def emit_ir(context: BaseContext, builder: ir.IRBuilder, _: object, args: _Operands) -> None:
        builder.store(args[2], _get_vector_pointer(context, builder, array, args, values), align=4)

    return types.void(array, types.intp, values), emit_ir


@_intrinsic
def add_vectors(_: object, left: _VectorType, right: _VectorType) -> _Definition:
    """Add lane by lane."""
    return left(left, left), lambda context, builder, _, pair: builder.fadd(*pair)


@_intrinsic
def subtract_vectors(_: object, left: _VectorType, right: _VectorType) -> _Definition:
    """Subtract lane by lane."""
    return left(left, left), lambda context, builder, _, pair: builder.fsub(*pair)


@_intrinsic
def flip_lanes(_: object, values: _VectorType) -> _Definition:
    """Reverse the order of the lanes."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: _Operands
    ) -> ir.Value:
        order = values.make_shuffle_mask(list(reversed(range(values.lanes))))
        return builder.shuffle_vector(args[0], args[0], order)

    return values(values), emit_ir


@_intrinsic
def multiply_add(
    _: object, weight: types.Float, values: _VectorType, total: _VectorType
) -> _Definition:
    """Compute ``weight * values + total`` for a scalar weight."""

    def emit_ir(
        context: BaseContext, builder: ir.IRBuilder, _: object, args: _Operands
    ) -> ir.Value:
        first = builder.insert_element(values.llvm(ir.Undefined), args[0], ir.IntType(32)(0))
        weights = builder.shuffle_vector(first, first, values.make_shuffle_mask(None))
        function_type = ir.FunctionType(values.llvm, [values.llvm] * 3)
        name = f"llvm.fmuladd.v{values.lanes}f32"
        fused = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(fused, [weights, *args[1:]])

    return values(types.float32, values, values), emit_ir


@compiled
def allocate_aligned_zeros(size: int) -> np.ndarray:
    """Allocate float32 zeros aligned to a cache line, so that no load straddles two."""
    padded = np.zeros(size + 16, dtype=np.float32)
    padding = np.intp(16 - padded.ctypes.data % 64 // 4)
    return padded[padding : padding + size]
