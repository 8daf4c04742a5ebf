"""3Mformer: Wang and Koniusz, "Multi-order Multi-mode Transformer" (CVPR 2023)."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from hypergraph_ar.config import Attention, EdgePooling, Stream, TimePooling, Tokens, Variant
from hypergraph_ar.errors import InputError, make_unknown_name_error
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.models.protocols import TokenAttention
from hypergraph_ar.nn import Incidence, MultiOrderPooling, TemporalPooling
from hypergraph_ar.nn.block_embedding import BlockEmbedding
from hypergraph_ar.nn.branches import GraphBranch, HoTBranch
from hypergraph_ar.nn.composite import CompositeModule
from hypergraph_ar.nn.kernels.hot_dispatch import can_fuse_branches, run_branches
from hypergraph_ar.nn.skeleton_input import SkeletonInput, average_over_people


class ThreeMformer(CompositeModule):
    """MLP unit, one HoT branch per order, MP and TP in the selected variant, and a classifier.

    A hyperedge's weight, relative to the largest, multiplies its features. In training, each clip
    loses a random fraction of its hyperedges before MP and TP. The keyword arguments are the
    options of the same names in ``docs/options.md``.

    Shapes:
        - x: ``(clips, people, frames, joints, coords)``; mask: the same without coords.
        - output: ``(clips, classes)``.
    """

    edge_gain: Tensor

    def __init__(
        self,
        hypergraph: Hypergraph,
        num_classes: int,
        *,
        coords: int = 3,
        streams: Sequence[Stream] = ("bone", "joint", "motion"),
        timing: bool = False,
        frames: int = 30,
        block_size: int = 6,
        block_stride: int = 4,
        embedding: int = 100,
        channels: int = 16,
        layers: int = 2,
        heads: int = 4,
        attention: Attention = "kernel",
        features: int = 4,
        backbone: Literal["hot", "graph"] = "hot",
        variant: Variant = "two-branch",
        edge_pooling: EdgePooling = "weighted",
        time_pooling: TimePooling = "max",
        tokens: Sequence[Tokens] = get_args(Tokens),
        dropout: float = 0.1,
        edge_dropout: float = 0.2,
    ) -> None:
        super().__init__()
        if variant not in get_args(Variant):
            raise make_unknown_name_error("variant", variant, get_args(Variant))
        if not any(hypergraph.weights):
            raise InputError("The hypergraph has no hyperedge of positive weight. Add one.")
        layout, joints = hypergraph.layout, len(hypergraph.layout.joints)
        # The columns of M: by order, and within an order as listed.
        self.columns = sorted(range(len(hypergraph)), key=lambda i: len(hypergraph.edges[i]))
        gain = torch.tensor(hypergraph.weights)[self.columns]
        self.register_buffer("edge_gain", gain / gain.max(), persistent=False)
        self.is_weighted = len(set(hypergraph.weights)) > 1

        self.input = SkeletonInput(layout, coords, streams, timing)
        blocking = {"frames": frames, "size": block_size, "stride": block_stride}
        self.embed = BlockEmbedding(
            self.input.out_channels, embedding, joints, dropout=dropout, **blocking
        )
        orders = [
            Incidence(hypergraph.of_order(n).hyperedge_index(), joints, n)
            for n in hypergraph.counts
        ]
        widths = [embedding] + [channels] * layers
        self.branches = nn.ModuleList(
            GraphBranch(order, widths, layout)
            if backbone == "graph"
            else HoTBranch(order, widths, heads=heads, attention=attention, features=features)
            for order in orders
        )
        self.drop_edges = nn.Dropout2d(edge_dropout)
        blocks, pooled = self.embed.blocks, len(orders) * joints

        def make_mp(rows: int, token_type: Tokens) -> MultiOrderPooling:
            return MultiOrderPooling(rows, orders, heads, edge_pooling, token_type in tokens)

        def make_tp(positions: int, token_type: Tokens) -> TemporalPooling:
            options = heads, time_pooling, attention, features, token_type in tokens
            return TemporalPooling(blocks, channels, positions, *options)

        self.edges_first: EdgesThenTime | None = None
        self.time_first: nn.Sequential | None = None
        if variant in ("backbone", "mp", "mp-tp", "two-branch"):
            self.edges_first = EdgesThenTime(
                MultiOrderPooling(blocks * channels, orders, pooling="average", attend=False)
                if variant == "backbone"
                else make_mp(blocks * channels, "channel-block"),
                TemporalPooling(blocks, channels, pooled, pooling="average", attend=False)
                if variant in ("backbone", "mp")
                else make_tp(pooled, "order-channel-joint"),
            )
        if variant in ("tp", "tp-mp", "two-branch"):
            self.time_first = nn.Sequential(
                make_tp(len(hypergraph), "channel-hyperedge"),
                FactorizedLinear(channels, len(hypergraph), pooled)
                if variant == "tp"
                else make_mp(channels, "channel"),
            )
        width = channels * pooled * (2 if variant == "two-branch" else 1)
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, num_classes))

    def compute_hyperedge_features(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """Compute the multi-order tensor M, ``(clips, hyperedges, blocks, channels)``."""
        features, clip = self.input(x, mask)
        joints, branches = self.embed(features), list(self.branches)
        if can_fuse_branches(branches, joints):
            m = run_branches(branches, joints, clip)
        else:
            graphs = joints.transpose(1, 2)  # (bodies, blocks, joints, embedding)
            m = torch.cat([branch(graphs.flatten(0, 1)) for branch in branches], 1)
            m = average_over_people(m.unflatten(0, graphs.shape[:2]), clip, x.shape[0])
            m = m.transpose(1, 2)
        return m * self.edge_gain[:, None, None] if self.is_weighted else m

    def classify(self, m: Tensor) -> Tensor:
        """Compute the logits from the multi-order tensor."""
        paths = [path for path in (self.edges_first, self.time_first) if path is not None]
        return self.classifier(torch.cat([path(m).flatten(1) for path in paths], 1))

    @torch.no_grad()
    def compute_attention_maps(self, m: Tensor) -> dict[str, TokenAttention]:
        """Return the variant's attention for the M of one clip, by token type (Figure 2)."""
        maps: dict[str, TokenAttention] = {}

        def add_map(name: Tokens, layer: Any, x: Tensor, kind: Any, count: int, size: int) -> None:
            if getattr(layer, "attend", False):
                compute_weights = torch.no_grad()(partial(layer.compute_weights, x))
                maps[name] = TokenAttention(kind, count, count * size, compute_weights)

        m, (_, edges, blocks, channels) = m.detach(), m.shape
        if self.time_first is not None:
            tp, mp = self.time_first
            add_map("channel", mp, tp(m), "channel", channels, 1)
            add_map("channel-hyperedge", tp, m, "hyperedge", edges, channels)
        if self.edges_first is not None:
            mp, tp = self.edges_first.mp, self.edges_first.tp
            pooled = mp(m.flatten(2)).unflatten(2, (blocks, channels))
            add_map("order-channel-joint", tp, pooled, "joint", pooled.shape[1], channels)
            add_map("channel-block", mp, m.flatten(2), "block", blocks, channels)
        return maps

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        with ExitStack() as stack:
            if torch.is_autocast_enabled("cpu") and can_fuse_branches(list(self.branches), x):
                # The kernels are float32, and casts would slow them.
                stack.enter_context(torch.autocast("cpu", enabled=False))
                x = x.float()
            return self.classify(self.drop_edges(self.compute_hyperedge_features(x, mask)))


class EdgesThenTime(CompositeModule):
    """MP on channel-block tokens, then TP on order-channel-joint tokens."""

    def __init__(self, mp: MultiOrderPooling, tp: TemporalPooling) -> None:
        super().__init__()
        self.mp, self.tp = mp, tp

    def forward(self, m: Tensor) -> Tensor:
        return self.tp(self.mp(m.flatten(2)).unflatten(2, m.shape[2:]))


class FactorizedLinear(nn.Module):
    """The FC of the "TP only" variant, as a channel matrix times a hyperedge matrix."""

    def __init__(self, channels: int, edges: int, positions: int) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.empty(channels, channels))
        self.pool = nn.Parameter(torch.empty(edges, positions))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Reset the channel matrix to the identity, and draw a new hyperedge matrix."""
        nn.init.eye_(self.mix)
        nn.init.normal_(self.pool)

    def forward(self, x: Tensor) -> Tensor:
        return self.pool.T @ x @ self.mix * len(self.pool) ** -0.5
