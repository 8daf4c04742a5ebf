"""HGCN: ST-GCN's network, with the hypergraph convolution of 3Mformer's Eq. 12-14."""

from functools import partial

from torch import Tensor, nn

from baselines.backbone import NARROW_WIDTH, build_backbone
from baselines.layers import JointMix
from hypergraph_ar.models.registry import ModelContext, ModelSpec
from hypergraph_ar.nn.composite import CompositeModule


class HypergraphConv(CompositeModule):
    r"""Smooth a linear map of the joints over their hyperedges.

    .. math:: Y = D_v^{-1/2} H W D_e^{-1} H^T D_v^{-1/2} (X \Theta + b)

    Args:
        smoothing: The operator, from :meth:`Hypergraph.smoothing`.

    Shapes:
        - input: ``(B, in_channels, T, joints)``; output: ``(B, out_channels, T, joints)``.
    """

    def __init__(self, in_channels: int, out_channels: int, smoothing: Tensor) -> None:
        super().__init__()
        self.theta = nn.Conv2d(in_channels, out_channels, 1)
        self.mix = JointMix(smoothing[None], learnable=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(self.theta(x))


def build_hgcn(context: ModelContext) -> nn.Module:
    smoothing = context.hypergraph.smoothing().float()
    return build_backbone(context, partial(HypergraphConv, smoothing=smoothing))


# Smoothing over a complete hypergraph would give all joints nearly the same features.
_DEFAULT = {"hypergraph": "joints+bones+parts"}

FULL = ModelSpec(build_hgcn, {"default": _DEFAULT}, uses_hypergraph=True, uses_timing=True)
NARROW = ModelSpec(
    build_hgcn,
    {"default": _DEFAULT | {"width": NARROW_WIDTH}},
    uses_hypergraph=True,
    uses_timing=True,
)
