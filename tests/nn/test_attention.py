from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from hypergraph_ar.nn.attention import MultiHeadAttention, split_heads
from tests.nn import dense_hot as dense

both_kinds = pytest.mark.parametrize("kind", ["softmax", "kernel"])


def make_inputs(width, scale=1.0):
    """Create a query, a key and a value for 2 graphs, with 5 queries and 7 keys."""
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, width, count).double() for count in (5, 7, 7))
    return [part.requires_grad_() for part in (query * scale, key * scale, value)]


def attend_densely(attention, kind, query, key, value):
    """Apply Eq. 6 with the full (keys, queries) matrix, for each graph and head."""

    def attend_head(q, k, v, part):
        kernel = dense.make_performer_kernel(attention.directions[:, part])
        sigma = (kernel if kind == "kernel" else dense.apply_softmax_kernel)(q[part].T, k[part].T)
        return v[part] @ (sigma / sigma.sum(0))

    graphs = zip(query, key, value, strict=True)
    return torch.stack(
        [torch.cat([attend_head(*g, part) for part in attention.slices]) for g in graphs]
    )


@pytest.mark.parametrize("width, heads", [(8, 4), (7, 3), (2, 4), (5, 1)])
def test_split_heads_partitions_width_evenly(width, heads):
    parts = [range(width)[part] for part in split_heads(width, heads)]
    assert [channel for part in parts for channel in part] == list(range(width))
    assert len(parts) == min(width, heads)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


@both_kinds
@pytest.mark.parametrize("width, heads, features", [(8, 2, 4), (7, 3, 5), (2, 4, 1)])
def test_attention_matches_dense_outputs_and_gradients(kind, width, heads, features):
    parts = make_inputs(width)
    attention, probe = MultiHeadAttention(width, heads, kind, features).double(), parts[0].detach()
    actual, expected = (
        (out, *torch.autograd.grad((out * probe).sum(), parts))
        for out in (attention(*parts), attend_densely(attention, kind, *parts))
    )
    assert_close(actual, expected, rtol=0, atol=1e-11)


def test_kernel_attention_converges_to_softmax():
    """A Monte Carlo error falls fourfold for 16 times the features; a biased one would stall."""
    parts = make_inputs(8, scale=0.5)

    def measure_distance(features):
        attention = MultiHeadAttention(8, 2, "kernel", features).double()
        exact = attend_densely(attention, "softmax", *parts)
        return ((attention(*parts) - exact).norm() / exact.norm()).item()

    distances = [
        sum(measure_distance(count) for _ in range(8)) / 8 for count in (4, 64, 1024, 16384)
    ]
    assert all(after < before / 2 for before, after in pairwise(distances))
    assert distances[-1] < 0.02


@both_kinds
def test_attention_ignores_masked_keys(kind):
    query, key, value = make_inputs(8)
    attention = MultiHeadAttention(8, 2, kind, 4).double()
    mask = (torch.arange(7) < 4).expand(2, 7)
    assert_close(attention(query, key, value, mask), attention(query, key[..., :4], value[..., :4]))


def test_kernel_attention_does_not_overflow_in_float32():
    query, key, value = (part.detach().float() for part in make_inputs(8, scale=300))
    out = MultiHeadAttention(8, 2, "kernel", 4)(query, key, value)
    assert (out <= value.amax(-1, keepdim=True) + 1e-5).all()
    assert (out >= value.amin(-1, keepdim=True) - 1e-5).all()
