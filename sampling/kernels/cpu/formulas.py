"""An activation's formula as vector code. It is run once, on values that emit LLVM instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.polynomial import chebyshev

from sampling.kernels.cpu.lanes import FLOATS, LANES, Code, lanes, vector_address
from sampling.kernels.device import CENTRE, INVERSE, LEVEL, UNIT, ZERO
from sampling.portable.activations import ACTIVATIONS, relu

TAIL_SCALE = 0.3
"""The normal tail is exp(-z^2 / 2) times a polynomial in 1 / (1 + this times |z|)."""


class _Value:
    def __init__(self, xp: _Emitter, vector: Any) -> None:
        self.xp, self.vector = xp, vector

    def _apply(self, name: str, left: Any, right: Any) -> _Value:
        emit = getattr(self.xp.builder, name)
        return _Value(self.xp, emit(self.xp.raw(left), self.xp.raw(right), flags=["contract"]))

    def __neg__(self) -> _Value:
        return _Value(self.xp, self.xp.builder.fneg(self.vector))


for _method, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    setattr(_Value, f"__{_method}__", lambda a, b, name=_name: a._apply(name, a, b))
    setattr(_Value, f"__r{_method}__", lambda a, b, name=_name: a._apply(name, b, a))


class _Emitter:
    """The namespace that a formula sees. It is good to about 1e-5 in float32, and to 1e-13 in float64."""

    def __init__(self, builder: Any, wide: bool) -> None:
        self.builder, self.wide, self.bits = builder, wide, 64 if wide else 32
        self.kind = ir.VectorType(ir.DoubleType(), LANES) if wide else FLOATS

    def raw(self, value: Any) -> Any:
        return value.vector if isinstance(value, _Value) else self.kind(float(value))

    def call(self, name: str, x: Any) -> Any:
        signature = ir.FunctionType(self.kind, [self.kind])
        function = cgutils.get_or_insert_function(
            self.builder.module, signature, f"llvm.{name}.v{LANES}f{self.bits}"
        )
        return _Value(self, self.builder.call(function, [x.vector]))

    def where_less(self, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        less = self.builder.fcmp_ordered("<", self.raw(a), self.raw(b))
        return _Value(self, self.builder.select(less, self.raw(then), self.raw(otherwise)))

    def maximum(self, a: Any, b: Any) -> Any:
        return self.where_less(b, a, a, b)

    def sign(self, x: Any) -> Any:
        return self.where_less(0, x, 1, self.where_less(x, 0, -1, 0))

    def log(self, x: Any) -> Any:
        return self.call("log", x)

    def _exp_parts(self, x: Any) -> tuple[Any, Any]:
        """2^k and exp(r) - 1, for x = k log 2 + r. The limit keeps products from going denormal."""
        digits, bias, limit = (52, 1023, 300) if self.wide else (23, 127, 40)
        x = self.maximum(self.where_less(x, limit, x, limit), -limit)
        rounder = 1.5 * 2**digits + bias  # the sum's low bits are the exponent of 2^k
        shifted = x * (1 / math.log(2)) + rounder
        integers = ir.VectorType(ir.IntType(self.bits), LANES)
        power = self.builder.shl(self.builder.bitcast(shifted.vector, integers), integers(digits))
        r = x - (shifted - rounder) * math.log(2)
        terms = [1 / math.factorial(k + 1) for k in range(11 if self.wide else 5)]
        return _Value(self, self.builder.bitcast(power, self.kind)), r * _horner(terms, r)

    def exp(self, x: Any) -> Any:
        power, rest = self._exp_parts(x)
        return power + power * rest

    def tanh(self, x: Any) -> Any:
        power, rest = self._exp_parts(x + x)
        less_one = (power - 1) + power * rest
        return less_one / (less_one + 2)

    def sigmoid(self, x: Any) -> Any:
        return 1 / (1 + self.exp(-x))

    def normal_cdf(self, x: Any) -> Any:
        t = 1 / (1 + TAIL_SCALE * self.call("fabs", x))
        tail = self.exp(-0.5 * x * x) * t * _horner(_tail_terms(20 if self.wide else 6), t + t - 1)
        return self.where_less(x, 0, tail, 1 - tail)


def _horner(terms: Sequence[float], x: Any) -> Any:
    total = terms[-1]
    for term in reversed(terms[:-1]):
        total = total * x + term
    return total


@cache
def _tail_terms(degree: int) -> list[float]:
    from scipy.special import erfcx

    def smooth(u: Any) -> Any:
        return erfcx((2 / (u + 1) - 1) / TAIL_SCALE / math.sqrt(2)) / (u + 1)

    return chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, degree)).tolist()


@intrinsic(prefer_literal=True)
def activate(typing: Any, d: Any, rectified: Any, scales: Any, column: Any, name: Any) -> tuple[Any, Code]:
    """e from d, for the neurons from `column`, in the precision of `scales`. A ReLU's is `rectified`."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        xp, activation = _Emitter(builder, scales.dtype == types.float64), ACTIVATIONS[name.literal_value]
        if activation is relu:
            return values[1]

        def constant(row: int) -> _Value:
            address = vector_address(context, builder, scales, values[2], values[3].type(row), values[3])
            return _Value(xp, builder.load(address, align=1))

        z: Any = _Value(xp, builder.fpext(values[0], xp.kind) if xp.wide else values[0])
        z = z * constant(UNIT) + constant(CENTRE)
        if activation.kinked:
            z = xp.where_less(xp.call("fabs", z), constant(ZERO), 0, z)
        e = (activation.function(xp, z) - constant(LEVEL)) * constant(INVERSE)
        return builder.fptrunc(e.vector, FLOATS) if xp.wide else e.vector

    return lanes(lanes, lanes, scales, types.intp, name), code
