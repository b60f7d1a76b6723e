"""The innermost product on x86: six rows by a panel of columns, with every sum in a vector register.

Each step multiplies four bytes of a row (four int8 codes, two int16 or one float32) into each column.
Without dot products, 8-bit products go into 16-bit sums that wrap, and are widened after each *run* of
steps. A run starts at minus its expected sum, so only its fluctuation must fit.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from sampling.kernels.cpu.lanes import LANES, Code

ROWS = 6
PANEL = {256: 16, 512: 64}
"""Columns, by vector width: as many as leave a few registers free."""
I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))


class _Emitter:
    def __init__(self, builder: Any, element: Any, bits: int, dot: bool) -> None:
        self.builder, self.element, self.bits, self.dot = builder, element, bits, dot
        self.bytes, self.halves, self.words = (ir.VectorType(it, bits // it.width) for it in (I8, I16, I32))
        self.wraps = element == types.uint8 and not dot
        floats = ir.VectorType(ir.FloatType(), bits // 32)
        self.sums = floats if element == types.float32 else self.halves if self.wraps else self.words

    def at(self, base: Any, offset: Any, kind: Any) -> Any:
        """The address `offset` words of four bytes past `base`."""
        words = self.builder.bitcast(base, I32.as_pointer())
        return self.builder.bitcast(self.builder.gep(words, [offset]), kind.as_pointer())

    def call(self, name: str, result: Any, kind: Any, *values: Any) -> Any:
        signature = ir.FunctionType(result, [kind] * len(values))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, [self.builder.bitcast(value, kind) for value in values])

    def pair_sums(self, a: Any, b: Any) -> Any:
        name = "x86.avx2.pmadd.wd" if self.bits == 256 else "x86.avx512.pmaddw.d.512"
        return self.call(name, self.words, self.halves, a, b)

    def multiply_add(self, total: Any, codes: Any, weights: Any) -> Any:
        if self.element == types.float32:
            return self.call(f"fma.v{self.sums.count}f32", self.sums, self.sums, codes, weights, total)
        if self.dot:
            name = f"x86.avx512.{'vpdpbusd' if self.element == types.uint8 else 'vpdpwssd'}.{self.bits}"
            return self.call(name, self.words, self.words, total, codes, weights)
        if self.wraps:
            name = "x86.avx2.pmadd.ub.sw" if self.bits == 256 else "x86.avx512.pmaddubs.w.512"
            return self.builder.add(total, self.call(name, self.halves, self.bytes, codes, weights))
        return self.builder.add(total, self.pair_sums(codes, weights))

    def tile(
        self, rows: Any, steps: Any, weights: Any, starts: Any, ends: Any, runs: Any, out: Any, columns: int
    ) -> None:
        b, lanes = self.builder, self.bits // 32
        places = [(row, column) for row in range(ROWS) for column in range(0, columns, lanes)]
        sums = {place: cgutils.alloca_once(b, self.sums) for place in places}
        kind = self.words if self.wraps else self.sums
        targets = {(row, j): self.at(out, I64(row * PANEL[self.bits] + j), kind) for row, j in places}

        def vectors(base: Any, index: Any, kind: Any) -> dict[int, Any]:
            first = self.at(base, b.mul(index, I64(columns)), I32)
            return {j: b.load(self.at(first, I64(j), kind), align=1) for j in range(0, columns, lanes)}

        def add_steps(start: Any, stop: Any) -> None:
            with cgutils.for_range(b, stop, start) as step:
                panel = vectors(weights, step.index, self.words)
                for row in range(ROWS):
                    word = b.load(self.at(rows, b.add(b.mul(steps, I64(row)), step.index), I32), align=1)
                    codes = b.insert_element(self.words(ir.Undefined), word, I32(0))
                    codes = b.shuffle_vector(codes, codes, self.words(None))
                    for j, vector in panel.items():
                        b.store(self.multiply_add(b.load(sums[row, j]), codes, vector), sums[row, j])

        for place in places:
            b.store(kind(None), (targets if self.wraps else sums)[place], align=1)
        if not self.wraps:
            add_steps(I64(0), steps)
            for place in places:
                b.store(b.load(sums[place]), targets[place], align=1)
            return
        with cgutils.for_range(b, runs) as run:
            initial = vectors(starts, run.index, self.halves)
            for row, j in places:
                b.store(initial[j], sums[row, j])
            add_steps(*(b.load(b.gep(ends, [b.add(run.index, I64(k))])) for k in (0, 1)))
            for place in places:
                wide = self.pair_sums(b.load(sums[place]), self.halves(1))
                b.store(b.add(b.load(targets[place], align=1), wide), targets[place], align=1)
            # Or LLVM keeps the targets in registers that it does not have, and copies each one twice.
            b.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


@intrinsic(prefer_literal=True)
def multiply_tile(
    typing: Any, inputs: Any, weights: Any, starts: Any, ends: Any, out: Any, where: Any, bits: Any, dot: Any
) -> tuple[Any, Code]:
    """Write six rows of `out` from `inputs` and one panel of the packed `weights` (columns, steps).

    `where` is the first row of `inputs`, that of `out`, the panel's first column, and its width. Run k is
    steps ``ends[k]`` to ``ends[k + 1]``. `starts` (columns, runs) is packed like the weights.
    Nothing checks bounds.
    """

    def code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kinds = signature.args
        arrays = [context.make_array(kinds[i])(context, builder, values[i]) for i in range(5)]
        bounds = arrays.pop(3).data
        row, target, left, width = cgutils.unpack_tuple(builder, values[5])
        emitter = _Emitter(builder, inputs.dtype, bits.literal_value, dot.literal_value)
        steps, runs = (builder.extract_value(array.shape, 1) for array in arrays[1:3])
        offsets = ((row, steps), (left, steps), (left, runs), (target, I64(PANEL[emitter.bits])))
        rows, panel, first, results = (
            emitter.at(array.data, builder.mul(*offset), I32)
            for array, offset in zip(arrays, offsets, strict=True)
        )
        for columns in range(LANES, PANEL[emitter.bits] + 1, LANES):
            with builder.if_then(builder.icmp_signed("==", width, I64(columns))):
                emitter.tile(rows, steps, panel, first, bounds, runs, results, columns)

    return types.void(inputs, weights, starts, ends, out, types.UniTuple(types.intp, 4), bits, dot), code
