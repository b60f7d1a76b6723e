"""A numba type for sixteen float32 values in vector registers.

The loop vectoriser gives up on a loop with nine running sums, or keeps them in memory. These are plain
LLVM vector operations, which it lowers to whatever the processor has. Nothing checks bounds.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
Code = Callable[..., Any]


class LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(LanesType)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


lanes = LanesType()


def vector_address(context: Any, builder: Any, kind: Any, array: Any, row: Any, column: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    element = cgutils.get_item_pointer(context, builder, kind, view, [row, column])
    return builder.bitcast(element, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, LANES), ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), LANES), None))


@intrinsic
def splat(typing: Any, value: Any) -> tuple[Any, Code]:
    """The same value in every lane."""
    return lanes(types.float32), lambda context, builder, signature, values: _splat(builder, values[0])


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> tuple[Any, Code]:
    """``array[row, column : column + LANES]`` of a float32 or int32 array with contiguous rows."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(vector_address(context, builder, array, *values), align=1)
        return builder.sitofp(loaded, FLOATS) if array.dtype == types.int32 else loaded

    return lanes(array, types.intp, types.intp), code


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> tuple[Any, Code]:
    """Write to a float32 array, or clip to the range of an unsigned integer and truncate.

    A signed array gets that less half of the range.
    """

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = values[3]
        if array.dtype != types.float32:
            bits = array.dtype.bitwidth
            stored = builder.fptosi(stored, ir.VectorType(ir.IntType(32), LANES))
            for comparison, end in ((">", 0), ("<", 2**bits - 1)):  # which x86 does as it narrows
                within = builder.icmp_signed(comparison, stored, stored.type(end))
                stored = builder.select(within, stored, stored.type(end))
            stored = builder.trunc(stored, ir.VectorType(ir.IntType(bits), LANES))
            if array.dtype.signed:
                stored = builder.xor(stored, stored.type(array.dtype.minval))
        builder.store(stored, vector_address(context, builder, array, *values[:3]), align=1)

    return types.void(array, types.intp, types.intp, lanes), code


@intrinsic
def accumulate(typing: Any, array: Any, row: Any, column: Any, value: Any, weight: Any) -> tuple[Any, Code]:
    """Add ``weight * value`` to a float64 array, in float64."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = vector_address(context, builder, array, *values[:3])
        wide = builder.fpext(values[3], ir.VectorType(ir.DoubleType(), LANES))
        total = builder.fadd(builder.load(address, align=1), builder.fmul(wide, _splat(builder, values[4])))
        builder.store(total, address, align=1)

    return types.void(array, types.intp, types.intp, lanes, types.float64), code


@intrinsic
def count_above(typing: Any, count: Any, a: Any, b: Any) -> tuple[Any, Code]:
    """``count + (a > b)``, as one masked addition."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        above = builder.fcmp_ordered(">", *values[1:])
        return builder.select(above, builder.fadd(values[0], FLOATS(1.0)), values[0])

    return lanes(lanes, lanes, lanes), code


def maximum(a: Any, b: Any) -> Any:
    """The larger in each lane."""
    raise TypeError("lanes exist only in compiled code")


def _pick(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def _define(function: Code, emit: Code) -> None:
    @intrinsic
    def operation(typing: Any, a: Any, b: Any) -> tuple[Any, Code]:
        return lanes(lanes, lanes), lambda context, builder, signature, values: emit(builder, *values)

    overload(function)(lambda a, b: (lambda a, b: operation(a, b)) if a == b == lanes else None)


_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define(maximum, lambda builder, a, b: _pick(builder, ">", a, b))
