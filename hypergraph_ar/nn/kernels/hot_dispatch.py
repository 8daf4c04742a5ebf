"""All HoT branches at once, through the CPU kernel. ``HoTBranch`` defines the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hypergraph_ar.nn.attention import MultiHeadAttention
from hypergraph_ar.nn.branches import HoTBranch
from hypergraph_ar.nn.hot import HoTLayer
from hypergraph_ar.nn.kernels import can_use_kernels, is_unmodified
from hypergraph_ar.nn.kernels.linear import apply_linear

_HAS_BIAS = {"local": True, "key_value": False, "output": False, "mlp_in": True, "mlp_out": True}


def can_fuse_branches(branches: Sequence[Any], joints: Tensor) -> bool:
    """Return whether :func:`run_branches` is equivalent to calling the branches on ``joints``."""
    if not (can_use_kernels(joints) and all(map(_is_unmodified_branch, branches))):
        return False
    attentions = [layer.attention for branch in branches for layer in branch.layers]
    (kind, features, (heads, channels)), *others = {
        (attention.kind, attention.features, attention.membership.shape) for attention in attentions
    }
    return not others and kind == "kernel" and can_use_kernels(joints, channels, heads * features)


def _is_unmodified_branch(branch: Any) -> bool:
    return is_unmodified(branch, HoTBranch) and all(
        is_unmodified(norm, nn.LayerNorm if depth else nn.Identity)
        and is_unmodified(layer, HoTLayer)
        and is_unmodified(layer.attention, MultiHeadAttention)
        and all(
            is_unmodified(linear := getattr(layer, name), nn.Linear)
            and (linear.bias is not None) == has_bias
            for name, has_bias in _HAS_BIAS.items()
        )
        for depth, (norm, layer) in enumerate(zip(branch.norms, branch.layers, strict=True))
    )


def run_branches(branches: Sequence[Any], joints: Tensor, clip: Tensor) -> Tensor:
    """Compute M from ``(bodies, joints, blocks, embedding)`` and each body's clip index."""
    from hypergraph_ar.nn.kernels.hot import LayerConstants, apply_layers

    depths = list(zip(*(branch.layers for branch in branches), strict=True))
    all_layers = [layer for layers in depths for layer in layers]
    weights = _stack_weights(all_layers).chunk(len(depths))
    constants = _stack_constants(all_layers).chunk(len(depths))
    x, members = joints, [np.arange(joints.shape[1])[:, None]] * len(branches)
    for depth, layers in enumerate(depths):
        if depth == 0:
            inputs = _project(x, layers)
        else:
            triples = zip(x.chunk(len(branches), 1), branches, layers, strict=True)
            inputs = torch.cat([_project(b.norms[depth](y), [m]) for y, b, m in triples], -1)
        people = [1] * len(x)
        if layers[0].to_edges:
            incidences = (branch.incidence for branch in branches)
            members = [inc.index.numpy()[0].reshape(-1, inc.order) for inc in incidences]
            people = clip.bincount().tolist()
        shared = LayerConstants(members, constants[depth], all_layers[0].attention.features)
        inputs = inputs.unflatten(3, (-1, weights[depth].shape[2]))
        x = apply_layers(inputs, weights[depth], shared, people)
    return x


def _project(x: Tensor, layers: Sequence[Any]) -> Tensor:
    """Compute the keys, values, queries and skip terms of layers that share an input."""
    no_bias = layers[0].local.bias.new_zeros(layers[0].key_value.out_features)
    weight = torch.cat([m.weight for layer in layers for m in (layer.key_value, layer.local)])
    biases = [bias for layer in layers for bias in (no_bias, layer.local.bias)]
    return apply_linear(x, weight, torch.cat(biases))


def _stack_weights(layers: Sequence[Any]) -> Tensor:
    maps = [(layer.output, layer.mlp_in, layer.mlp_out) for layer in layers]
    matrices = torch.stack([linear.weight for triple in maps for linear in triple]).mT
    biases = torch.stack([linear.bias for triple in maps for linear in triple[1:]])
    return torch.cat([x.reshape(len(layers), -1, x.shape[-1]) for x in (matrices, biases)], 1)


def _stack_constants(layers: Sequence[Any]) -> Tensor:
    first = layers[0].attention
    directions = torch.stack([layer.attention.directions for layer in layers])
    projections = first.compute_projection(directions)
    half_norm = first.half_norm.repeat_interleave(first.features, 0)
    return torch.stack(torch.broadcast_tensors(projections, -half_norm, first.head_mask), 1)
