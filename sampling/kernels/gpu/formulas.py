"""The namespace that an activation's formula sees in a Triton program."""

import triton
import triton.language as tl


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(a > b, a, b)


@triton.jit
def sign(x: tl.tensor) -> tl.tensor:
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(tl.where(x < 80, x, 80))


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + exp(-x))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    """By its series near zero, where the other form cancels."""
    near = tl.where(tl.abs(x) < 0.01, x, 0)
    square = near * near
    return tl.where(tl.abs(x) < 0.01, near + near * square * (square * 2 - 5) / 15, 2 * sigmoid(x + x) - 1)


@triton.jit
def normal_cdf(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(x * 0.7071067811865476)
