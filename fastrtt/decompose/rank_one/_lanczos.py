"""The top eigenvector of a symmetric operator, by Lanczos iteration with reorthogonalisation."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from fastrtt._jit import Matrix, Vector, Workspace, clear, copy, inlined, inner, kernel, take, view
from fastrtt._ops.products import product, round_trip
from fastrtt._ops.vectors import add_scaled, dot, normalize

Operator = TypeVar("Operator")

MOST_STEPS = 256


class Accuracy(NamedTuple):
    """Lanczos iteration stops at the first of these that it meets."""

    tol: float  # the residual, as a share of the eigenvalue
    of_rise: float  # the residual, as a share of the eigenvalue's rise since the first step
    steps: int


class Krylov(NamedTuple):
    """The vectors of the steps, and the operator in their basis, which is tridiagonal."""

    basis: Matrix
    alpha: Vector  # its diagonal
    beta: Vector  # what lies beside that


class Ritz(NamedTuple):
    """An approximate eigenvalue."""

    value: float
    residual: float
    steps: int
    first: float  # the Rayleigh quotient of the start


@inner
def top_pair(alpha: Vector, beta: Vector, value: float, inverse: Vector, out: Vector) -> float:
    """Return the top eigenvalue of a tridiagonal matrix T, given a bound above it, and its vector.

    `alpha` is the diagonal and `beta` lies beside it; `inverse` is scratch space. Laguerre's method
    falls to the top root without passing it, so it needs no cap. Just above the root, value − T is
    positive definite, so inverse iteration adds only positive numbers.
    """
    n, margin = len(out), 4e-15 * value + 1e-300
    value += margin
    while True:
        # The pivots d of value − T, with e = d′/d and f = d″/d, give the derivatives of log det.
        ratio = e = f = slope = curve = 0.0
        for i in range(n):
            inverse[i] = reciprocal = 1.0 / max(value - alpha[i] - ratio, 0.01 * margin)
            f = ratio * (f - 2.0 * e * e) * reciprocal
            e = (1.0 + ratio * e) * reciprocal
            slope += e
            curve += e * e - f
            ratio = beta[i] * beta[i] * reciprocal
        step = n / (slope + math.sqrt(max((n - 1) * (n * curve - slope * slope), 0.0)))
        if not step > 3.0 * margin:
            break
        value -= step - margin
    clear(out)
    out[0] = 1.0
    for _ in range(2):
        carry = 0.0
        for i in range(n):
            out[i] = (out[i] * margin + carry) * inverse[i]
            carry = out[i] * beta[i]
        for i in range(n - 2, -1, -1):
            out[i] += beta[i] * inverse[i] * out[i + 1]
    normalize(out, out)
    return value


@inlined
def advance(
    multiply: Callable[[Operator, Vector, int, Vector, Workspace], None],
    operator: Operator,
    krylov: Krylov,
    n: int,
    x: Vector,
    work: Workspace,
) -> None:
    """Take step n, whose vector is x, and turn x into that of the next step.

    multiply(operator, x, step, out, work) sets `out` to the operator's product with x.
    """
    basis, alpha, beta = krylov
    image, work = take(work, len(x))
    overlaps, work = take(work, n + 1)
    copy(basis[n], x)
    multiply(operator, x, n, image, work)
    alpha[n] = dot(x, image)
    add_scaled(image, -alpha[n], x)
    if n:
        add_scaled(image, -beta[n - 1], basis[n - 1])
    clear(overlaps)
    copy(x, image)
    known = view(basis, 0, (n + 1, len(x), 1))
    round_trip(known, image, -1.0, overlaps, overlaps, x, work)  # x −= B Bᵀ x
    beta[n] = normalize(x, x)


@inner
def lanczos(
    multiply: Callable[[Operator, Vector, int, Vector, Workspace], None],
    operator: Operator,
    x: Vector,
    accuracy: Accuracy,
    weights: Vector,
    work: Workspace,
) -> Ritz:
    """Turn x into the top eigenvector, and set `weights` to its coordinates in the steps' vectors.

    `multiply` is as in `advance`. NaN in a product gives a value of NaN.
    """
    size, limit = len(x), min(accuracy.steps, len(x), len(weights))
    space, work = take(work, limit * (size + 3))
    basis, small = view(space, 0, (limit, size)), view(space, limit * size, (3, limit))
    alpha, beta, inverse = small[0], small[1], small[2]
    normalize(x, x)
    value, n = 0.0, 0
    while True:
        ritz = view(weights, 0, n + 1)
        advance(multiply, operator, Krylov(basis, alpha, beta), n, x, work)
        if n:
            half = 0.5 * (value - alpha[n])
            value += math.sqrt(half * half + beta[n - 1] * beta[n - 1]) - half  # a bound above
        else:
            value = alpha[n]
        n += 1
        value = top_pair(alpha, beta, abs(value), inverse, ritz)
        residual = beta[n - 1] * ritz[n - 1]
        enough = max(accuracy.of_rise * (value - alpha[0]), accuracy.tol * value)
        if n == limit or not residual > enough:
            break
    product(view(basis, 0, (1, n, size)), ritz, x, work)
    return Ritz(value if math.isfinite(residual) else math.nan, residual, n, alpha[0])


@inlined
def multiply_matrix(matrix: Matrix, x: Vector, step: int, out: Vector, work: Workspace) -> None:
    product(view(matrix, 0, (len(x), len(x), 1)), x, out, work)


@kernel
def top_eigenvector(matrix: Matrix, x: Vector, accuracy: Accuracy, work: Workspace) -> Ritz:
    """Turn x into the top eigenvector of a symmetric matrix."""
    weights, work = take(work, MOST_STEPS)
    return lanczos(multiply_matrix, matrix, x, accuracy, weights, work)
