"""Products of matrices, determinants, inverses and distances between rows."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.formulas.expressions import ONE, ZERO, Expr
from egs_theory._engine.tracing.recorder import Elements, recorder
from egs_theory._engine.tracing.rules.reductions import norm, total
from egs_theory._engine.tracing.rules.registry import each, rule


@rule("mm", "bmm")
def matrix_product(left: Elements, right: Elements) -> Elements:
    return total(each(ex.multiply, left[..., None], right[..., None, :, :]), -2)[..., 0, :]


@rule("mv", "dot", "vdot")
def vector_product(left: Elements, right: Elements) -> Elements:
    return total(each(ex.multiply, left, right), -1)[..., 0]


def _added(multiply: Callable[[Elements, Elements], Elements], *arguments: Any) -> Elements:
    start, left, right, beta, alpha = arguments
    start = ZERO if beta is ZERO else start  # Not even a NaN in it counts.
    return each(lambda s, p: beta * s + alpha * p, start, multiply(left, right))


rule("addmm", "baddbmm")(partial(_added, matrix_product))
rule("addbmm")(partial(_added, lambda left, right: total(matrix_product(left, right), 0)[0]))
rule("addmv")(partial(_added, vector_product))
rule("addr")(partial(_added, lambda left, right: each(ex.multiply, left[:, None], right)))
rule("trace", generic=False)(lambda matrix: total(np.diagonal(matrix)))


def _determinant(matrix: Elements) -> Expr:
    if math.factorial(len(matrix)) > 720:
        recorder().refuse("it takes the determinant of a matrix wider than 6")
    minors = (_determinant(np.delete(matrix[1:], column, 1)) for column in range(len(matrix)))
    terms = [(-1) ** column * matrix[0, column] * minor for column, minor in enumerate(minors)]
    return ex.add(*terms) if terms else ONE


@rule("_linalg_det", generic=False)
def determinant(matrices: Elements) -> tuple[Elements, None, None]:
    result = np.empty(matrices.shape[:-2], object)
    for index in np.ndindex(*result.shape):
        result[index] = _determinant(matrices[index])
    return result, None, None


@rule("_linalg_slogdet", generic=False)
def signed_log_determinant(matrices: Elements) -> tuple[Elements, Elements, None, None]:
    values = determinant(matrices)[0]
    return each(fn.sign, values), each(lambda v: ex.log(ex.absolute(v)), values), None, None


def _inverse(matrices: Elements) -> Elements:
    """By Cramer's rule."""
    result, determinants = np.empty(matrices.shape, object), determinant(matrices)[0]
    for value in determinants.flat:
        recorder().require(fn.is_finite(value) & ~ex.equal(value, 0), "a matrix is singular")
    for *batch, row, column in np.ndindex(*matrices.shape):
        minor = np.delete(np.delete(matrices[tuple(batch)], column, 0), row, 1)
        cofactor = (-1) ** (row + column) * _determinant(minor)
        result[(*batch, row, column)] = cofactor / determinants[tuple(batch)]
    return result


rule("linalg_inv_ex", generic=False)(lambda matrices, _: (_inverse(matrices), ZERO))
rule("_linalg_check_errors", generic=False)(lambda *_: None)  # _inverse has required as much.


@rule("_linalg_solve_ex", generic=False)
def solve(matrices: Elements, targets: Elements, left: bool, _: bool) -> tuple[Any, ...]:
    inverse = _inverse(matrices)
    if targets.ndim == 1 or targets.shape == matrices.shape[:-1]:
        targets = targets[..., None]
    solution = matrix_product(inverse, targets) if left else matrix_product(targets, inverse)
    return solution, None, None, ZERO


def _turned(matrices: Elements) -> Elements:
    return matrices.swapaxes(-1, -2)


@rule("linalg_solve_triangular", generic=False)
def solve_triangular(
    matrices: Elements, targets: Elements, upper: bool, left: bool, has_unit_diagonal: bool
) -> Elements:
    """By substitution, on the system turned so that it is lower and on the left."""
    if not left:
        turned = solve_triangular(
            _turned(matrices), _turned(targets), not upper, True, has_unit_diagonal
        )
        return _turned(turned)
    if upper:
        flipped = matrices[..., ::-1, ::-1], targets[..., ::-1, :]
        return solve_triangular(*flipped, False, True, has_unit_diagonal)[..., ::-1, :]
    rows: list[Elements] = []
    for row in range(matrices.shape[-1]):
        factors = matrices[..., row, :, None]
        known = sum((factors[..., place, :] * rows[place] for place in range(row)), ZERO)
        pivots = (
            np.full_like(factors[..., 0, :], ONE) if has_unit_diagonal else factors[..., row, :]
        )
        for pivot in pivots.flat:
            recorder().limit(~ex.equal(pivot, 0), "a triangular matrix is singular")
        rows.append((targets[..., row, :] - known) / pivots)
    return np.stack(rows, -2)


@rule("linalg_cholesky_ex", generic=False)
def cholesky(matrices: Elements, upper: bool, _: bool) -> tuple[Elements, Expr]:
    """Only one triangle is read, as in torch."""
    matrices, factor = (
        _turned(matrices) if upper else matrices,
        np.full(matrices.shape, ZERO, object),
    )
    for *batch, row, column in np.ndindex(*matrices.shape):
        if column <= row:
            own = factor[tuple(batch)]
            products = own[row, :column] * own[column, :column]
            rest = matrices[(*batch, row, column)] - ex.add(*products)
            if column == row:
                recorder().limit(ex.less(0, rest), "a matrix is not positive definite")
            own[row, column] = ex.sqrt(rest) if column == row else rest / own[column, column]
    return _turned(factor) if upper else factor, ZERO


@rule("_trilinear", generic=False)
def trilinear(*arguments: Any) -> Elements:
    """Three tensors, the new axes that each is given, and the axes to sum their product over."""
    first, second, third = (np.expand_dims(arguments[i], arguments[3 + i]) for i in range(3))
    return total(first * second * third, arguments[6]) if arguments[6] else first * second * third


def _differences(left: Elements, right: Elements) -> Elements:
    return each(Expr.__sub__, left[..., None, :], right[..., None, :, :])


rule("_cdist_forward")(lambda x, y, order, _: norm(_differences(x, y), order, -1))
rule("_pdist_forward", generic=False)(
    lambda x, order: norm(_differences(x, x), order, -1)[np.triu_indices(len(x), 1)]
)


@rule("_cdist_backward", generic=False)
def distances_backward(
    grad: Elements, left: Elements, right: Elements, order: Expr, distances: Elements
) -> Elements:
    if order is not ONE and order is not ex.number(2):
        recorder().refuse("it differentiates cdist with p other than 1 or 2")

    def slope(scale: Expr, gap: Expr, distance: Expr) -> Expr:
        euclidean = ex.choose(ex.equal(distance, 0), ZERO, scale * gap / distance)
        return scale * fn.sign(gap) if order is ONE else euclidean

    return total(each(slope, grad[..., None], _differences(left, right), distances[..., None]), -2)
