from itertools import product

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import spd
from spd.layers import apply_congruence
from tests.spd.matrices import assert_equal, random_spd

fast_settings = settings(max_examples=30, deadline=None, derandomize=True, database=None)


@fast_settings
@given(st.integers(1, 12), st.integers(0, 8))
def test_bimap_is_congruence_and_cannot_lower_smallest_eigenvalue(size, drop):
    """Cauchy interlacing, which the fast path relies on."""
    layer, x = spd.BiMap(size + drop, size, torch.float64), random_spd(2, 3, size + drop)
    y = layer(x)
    assert_equal(y, layer.weight.T @ x @ layer.weight)
    assert (torch.linalg.eigvalsh(y)[..., 0] > torch.linalg.eigvalsh(x)[..., 0] - 1e-12).all()


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_congruence_passes_gradcheck(batch):
    x, weight = random_spd(*batch, 4), torch.randn(4, 3, dtype=torch.float64)
    inputs = (x.requires_grad_(), weight.requires_grad_())
    assert torch.autograd.gradcheck(lambda x, weight: apply_congruence(x + x.mT, weight), inputs)


@fast_settings
@given(st.integers(1, 4), st.integers(1, 3), st.integers(0, 2))
def test_subsec_selects_principal_submatrix_of_every_window(window, step, moves):
    grid_size = window + step * moves
    x = random_spd(2, grid_size**2)
    y = spd.SubSec(grid_size, window, step)(x)
    assert y.shape == (2, ((grid_size - window) // step + 1) ** 2, window**2, window**2)
    for i, (top, left) in enumerate(product(range(0, grid_size - window + 1, step), repeat=2)):
        cells = [(top + r) * grid_size + left + c for r, c in product(range(window), repeat=2)]
        assert torch.equal(y[:, i], x[:, cells][:, :, cells])
    assert torch.linalg.eigvalsh(y).min() > 0


def test_trilcon_concatenates_unweighted_lower_triangles():
    assert spd.TrilCon()(torch.arange(8).view(1, 2, 2, 2)).tolist() == [[0, 2, 3, 4, 6, 7]]


LAYERS = [spd.BiMap(4, 2), spd.ReEig(), spd.LogEig(), spd.ExpEig(), spd.SubSec(2, 1)]


@pytest.mark.parametrize("layer", [*LAYERS, spd.MSNet(4, 2), spd.SPDNet(4, 2)], ids=type)
@pytest.mark.parametrize("unit", [1e-12, 1e6])
@pytest.mark.parametrize(
    ("value", "message"),
    [(0.5, "is not symmetric"), (torch.nan, "contains NaN"), (-torch.inf, "contains")],
)
def test_layer_error_names_invalid_matrix_index(layer, unit, value, message):
    x = torch.eye(4).repeat(3, 1, 1)
    x[2, 0, 1] = value
    with pytest.raises(spd.SPDInputError, match=f"Matrix 2 {message}"):
        layer(x * unit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: spd.SubSec(5, 6), "window must be in 1..5 .* got 6"),
        (lambda: spd.SubSec(5, 0), "window must be in 1..5 .* got 0"),
        (lambda: spd.SubSec(5, 2, 2), "divide 3"),
        (lambda: spd.SubSec(5, 2, 0), "step must be positive"),
        (lambda: spd.SubSec(3, 2)(torch.eye(8)), "Expected 9×9"),
        (lambda: spd.BiMap(3, 4), "out_size must be in 1..3 .* got 4"),
        (lambda: spd.ReEig(0), "threshold must be .* got 0"),
        (lambda: spd.LogEig()(torch.ones(3, 4)), "square"),
        (lambda: spd.LogEig()(torch.eye(3) * 1j), "complex"),
        (lambda: spd.TrilCon()(torch.eye(3)), "count, n, n"),
    ],
)
def test_layers_reject_invalid_sizes_and_arguments(call, message):
    with pytest.raises(spd.SPDInputError, match=message):
        call()
