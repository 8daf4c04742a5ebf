"""Eq. 3-6 of the 3Mformer paper, slowly: whole J^n tensors, and a sum over equivalence classes.

A tensor of order m is a matrix with one row for each of the J^m index tuples. The class of a pair
(i, j) is the pattern of equal entries in the joined tuple. Where a layer departs from the paper,
it does so by its choice of ``Term``s, and the tests say how.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import product

import torch
from torch import Tensor


def list_tuples(joints, order):
    return list(product(range(joints), repeat=order))


def find_rows(joints, edges):
    """Return the row indices of hyperedges in a dense tensor."""
    return [list_tuples(joints, len(edge)).index(tuple(edge)) for edge in edges]


@cache
def list_classes(joints, m, n):
    """Map each partition of the m + n positions to the (J^m, J^n) mask of its pairs (i, j).

    A partition gives each position the first position of its block: (0, 1, 0) is i1 = i3 != i2.
    """
    classes = {}
    for (row, i), (column, j) in product(*(enumerate(list_tuples(joints, k)) for k in (m, n))):
        partition = tuple((i + j).index(entry) for entry in i + j)
        if partition not in classes:
            classes[partition] = torch.zeros(joints**m, joints**n, dtype=torch.bool)
        classes[partition][row, column] = True
    return classes


def merge_classes(joints, m, n, predicate):
    """Merge the classes whose partition satisfies ``predicate``."""
    classes = list_classes(joints, m, n).items()
    return torch.stack([mask for partition, mask in classes if predicate(partition)]).any(0)


def apply_softmax_kernel(q, k):
    """Compute sigma(Q_j, K_i), as (i, j)."""
    return (k @ q.T / q.shape[1] ** 0.5).exp()


def make_performer_kernel(directions):
    """Return psi(Q_j) . psi(K_i), with the positive random features of Choromanski et al."""

    def compute_psi(x):
        x = x / x.shape[1] ** 0.25
        return (x @ directions.T - x.square().sum(1, keepdim=True) / 2).exp() / len(
            directions
        ) ** 0.5

    return lambda q, k: compute_psi(k) @ compute_psi(q).T


def compute_coefficients(sigma, mask):
    """Apply Eq. 6 to sigma(Q_j, K_i) and the class. Where the class is empty, they are zero."""
    inside = torch.where(mask, sigma, 0)
    z = inside.sum(0)
    return inside / torch.where(z > 0, z, 1)


def apply_linear(x, weights):
    """Compute L(X)_j: per (class, matrix), map the mean of the X_i with (i, j) in the class."""
    return sum(compute_coefficients(x.new_ones(mask.shape), mask).T @ x @ w for mask, w in weights)


@dataclass
class Term:
    """What Eq. 3 sums for one head h and one class mu."""

    mask: Tensor
    query: Tensor
    key: Tensor
    w_value: Tensor
    w_output: Tensor
    sigma: Callable = apply_softmax_kernel


def apply_hot(x, terms, bias, mlp):
    a = bias
    for term in terms:
        alpha = compute_coefficients(term.sigma(term.query, term.key), term.mask)  # Eq. 6
        a = a + torch.einsum("ij,ic->jc", alpha, x @ term.w_value @ term.w_output)  # Eq. 3
    (w1, b1), (w2, b2) = mlp
    return a + (a @ w1 + b1).relu() @ w2 + b2  # Eq. 4 and 5, on each tuple alone
