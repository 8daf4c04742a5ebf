"""Inputs shared by the tests of spd."""

import torch


def with_eigenvalues(values):
    """Return symmetric float64 matrices with eigenvalues ``values`` and random eigenvectors."""
    values = torch.as_tensor(values, dtype=torch.float64)
    basis = torch.linalg.qr(torch.randn(*values.shape, values.shape[-1], dtype=torch.float64)).Q
    x = basis * values.unsqueeze(-2) @ basis.mT
    return (x + x.mT) / 2


def random_spd(*shape):
    """Sample ``(..., n, n)`` for a ``shape`` of ``(..., n)``, with log-normal eigenvalues."""
    return with_eigenvalues(torch.randn(shape).exp())


def assert_equal(actual, expected, tolerance=1e-10):
    torch.testing.assert_close(actual, torch.as_tensor(expected), atol=tolerance, rtol=0)
