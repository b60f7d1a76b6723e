"""Input designs: random point sets whose average is an unbiased estimate under Gaussian input.

A design never hands out its points X, only the first layer's ``X @ weights``, since the best ones
compute that faster than a product. Pass the identity to see the points.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

from .kerdock import KerdockBases, padded_dimension
from .library import Array, Library
from .rotation import rotate


class Design:
    """One random *round* of points at a time, cut into equal *batches* of at least `rows` rows.

    Rounds are independent. Every point is either Gaussian or, where `sphere` is a dimension d, the
    first coordinates of a point that is uniform on the sphere of radius sqrt(d) in R^d.
    """

    name: ClassVar[str]
    mirrored: ClassVar[bool] = True
    """Whether each row also stands for its negative."""
    gain: ClassVar[float] = 1.0
    """Roughly how many independent points one of its own is worth, for a deep network's means."""

    def __init__(self, inputs: int, rows: int) -> None:
        self.inputs = inputs
        self.rows = rows
        self.batches = 1
        self.sphere: int | None = None

    @property
    def points(self) -> int:
        """Points in a batch."""
        return self.rows * (2 if self.mirrored else 1)

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        """Everything random about round `index`, folded into `weights` (inputs, outputs)."""
        raise NotImplementedError

    def project(self, library: Library, drawn: Array, batches: range) -> Array:
        """The first layer on some batches of a drawn round, as (batches, rows, outputs)."""
        return library.xp.reshape(drawn, (1, self.rows, -1))

    def radial(self, order: int) -> float:
        """The factor that takes a raw moment of a homogeneous network from these points to Gaussian input."""
        if self.sphere is None:
            return 1.0
        half = self.sphere / 2
        return math.exp(math.lgamma(half + order / 2) - math.lgamma(half) - order / 2 * math.log(half))


class Independent(Design):
    """Plain Monte Carlo."""

    name = "iid"
    mirrored = False

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        return library.normal(rng, (self.rows, self.inputs)) @ weights


class Antithetic(Independent):
    """Independent points and their negatives."""

    name = "antithetic"
    mirrored = True


class Lattice(Design):
    """The Kronecker lattice frac(k sqrt(prime_j) + U_j), with a fresh uniform shift U in each round."""

    name = "lattice"
    mirrored = False

    def __init__(self, inputs: int, rows: int) -> None:
        super().__init__(inputs, rows)
        self.steps = [math.isqrt(prime << 128) % 2**64 for prime in _primes(inputs)]

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        host = library.host  # 64-bit fixed point: floats would lose the fraction at large k
        k = host.arange(index * self.rows, (index + 1) * self.rows, dtype="uint64")
        shift = rng.integers(0, 2**64 - 1, size=self.inputs, dtype="uint64", endpoint=True)
        fixed = k[:, None] * host.asarray(self.steps, dtype="uint64") + shift
        uniform = (library.array((fixed >> 12).astype("int64"), "float64") + 0.5) * 2.0**-52
        return library.array(library.ndtri(uniform)) @ weights


class Whitened(Design):
    """Antithetic pairs whose sample covariance is exactly the identity.

    Whitening M Gaussian rows gives sqrt(M) times a Haar-random isometry, so the rows lie on a
    sphere in R^M. Treating them as Gaussian would bias a mean by 1 / (4 M); `radial` repairs that.
    """

    name = "whitened"
    gain = 1.6

    def __init__(self, inputs: int, rows: int) -> None:
        super().__init__(inputs, max(rows, inputs))
        self.sphere = self.rows

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        return rotate(library, rng, weights * math.sqrt(self.rows), self.rows)


class Frames(Design):
    """Independent random orthogonal bases and their negatives."""

    name = "frames"
    gain = 1.6

    def __init__(self, inputs: int, rows: int) -> None:
        super().__init__(inputs, math.ceil(rows / inputs) * inputs)
        self.sphere = inputs

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        scaled = weights * math.sqrt(self.inputs)
        return rotate(library, rng, scaled, self.inputs, self.rows // self.inputs)


class Kerdock(Design):
    """One random rotation of all Kerdock bases, with the input padded to a power of 4.

    A batch is one basis. Up to dimension 64 it is whole designs instead, each with its own rotation.
    """

    name = "kerdock"
    gain = 2.3

    def __init__(self, inputs: int, rows: int) -> None:
        n = padded_dimension(inputs)
        whole = n * (n // 2 + 1)
        self.copies = math.ceil(rows / whole) if n <= 64 else 0
        super().__init__(inputs, self.copies * whole or n)
        self.batches = 1 if self.copies else n // 2 + 1
        self.sphere = self.n = n
        self._bases: KerdockBases | None = None
        self._points: Array = None

    def draw(self, library: Library, rng: Any, weights: Array, index: int = 0) -> Array:
        return rotate(library, rng, weights, self.n, self.copies or 1)

    def project(self, library: Library, drawn: Array, batches: range) -> Array:
        xp, n, bases = library.xp, self.n, self._bases
        if bases is None or bases.library is not library:
            bases = KerdockBases(library, n)
            if self.copies:
                points = bases.project(library.array(library.host.eye(n)), range(n // 2 + 1))
                self._points = xp.reshape(points, (-1, n))
            self._bases = bases
        if self.copies:
            return xp.reshape(self._points @ drawn, (1, self.rows, -1))
        return bases.project(drawn[0], batches)


DESIGNS: dict[str, type[Design]] = {
    design.name: design for design in (Kerdock, Frames, Whitened, Antithetic, Lattice, Independent)
}


def _primes(count: int) -> list[int]:
    primes: list[int] = []
    candidate = 2
    while len(primes) < count:
        if all(candidate % divisor for divisor in range(2, math.isqrt(candidate) + 1)):
            primes.append(candidate)
        candidate += 1
    return primes
