"""A loaded dataset as PyTorch Geometric hypergraph objects."""

import copy
from collections.abc import Callable
from typing import Any, Self

import torch
import torch_geometric
from torch.nn import functional as F

from hypergraph_ar.config import Config
from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.dataset import Dataset, Subset
from hypergraph_ar.data.transforms import ScenePipeline, SkeletonPipeline, collate
from hypergraph_ar.errors import InputError
from hypergraph_ar.hypergraphs.factory import build_hypergraph
from hypergraph_ar.hypergraphs.geometry import HyperedgeGeometry
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.hypergraphs.pyg import SkeletonData, to_pyg


class HypergraphDataset(torch_geometric.data.Dataset):
    """One hypergraph object per clip, read lazily. PyG's ``DataLoader`` batches them.

    Clips are resampled and normalized as for evaluation. Besides the fields of ``to_pyg``:

    - ``x``: ``(joints, people * frames * coords)``, zero where nothing was observed.
    - ``mask``: ``(joints, people, frames)``.
    - ``y``: ``(1,)``, the index in ``data.classes``, or -1 for a clip with no label.
    - ``clip_id``.
    - ``edge_attr``, with ``geometry``: ``(hyperedges, people * frames * features)``, the output of
      :class:`HyperedgeGeometry`, and its mask ``edge_mask``, ``(hyperedges, people, frames)``.

    Args:
        hypergraph: The hyperedges that all clips share.
        per_clip: Builders to run on each clip alone, such as ``knn:3``, or a function of the clip.
            Their hyperedges follow the shared ones.
        people: How many people to keep or pad to; by default, the most in any clip.
        transform: PyG's function to apply to each object.
    """

    def __init__(
        self,
        data: Dataset,
        hypergraph: Hypergraph | None = None,
        per_clip: str | Callable[[Clip], Hypergraph] | None = None,
        *,
        frames: int = 30,
        normalise: str = "body",
        people: int | None = None,
        geometry: bool = False,
        transform: Callable[[SkeletonData], Any] | None = None,
    ) -> None:
        super().__init__(transform=transform)
        if not isinstance(hypergraph, Hypergraph) and (hypergraph is not None or not per_clip):
            raise InputError(
                "Pass a shared Hypergraph, such as build_hypergraph('bones', data.layout), or a "
                "builder for each clip, such as per_clip='knn:3'."
            )
        if people is not None and people < 1:
            raise InputError(f"people must be >= 1, got {people}.")
        self.source, self.per_clip = data, per_clip
        self.hypergraph = hypergraph or Hypergraph(data.layout, ())
        self.hypergraph.check_layout(data.layout)
        self.people = people or max(len(clip.joints) for clip in data)
        config = Config.from_options({"frames": frames, "normalise": normalise})
        self.pipeline: ScenePipeline | SkeletonPipeline = SkeletonPipeline(data.layout, config)
        if config.normalise == "scene":
            config = config.with_options(coords=data[0].joints.shape[3], actors=self.people)
            self.pipeline = ScenePipeline(data.layout, config)
            indices = data.split().train if data.protocols else range(len(data))
            self.pipeline.fit(Subset(data, indices), [data.labels[index] for index in indices])
        self.pipeline.eval()
        self.has_geometry = geometry
        self.geometry = HyperedgeGeometry(self.hypergraph) if geometry and not per_clip else None
        self.shared = to_pyg(self.hypergraph)

    @property
    def num_classes(self) -> int:
        return len(self.source.classes)

    def split(self, protocol: str | None = None) -> tuple[Self, Self]:
        """Return the training and test clips of the named protocol, or of the default one."""
        split, source_indices = self.source.split(protocol), self.indices()
        train, test = (
            self[[offset for offset, index in enumerate(source_indices) if index in subset]]
            for subset in (set(split.train), set(split.test))
        )
        return train, test

    def len(self) -> int:
        return len(self.source)

    def get(self, idx: int) -> SkeletonData:
        clip = self.source[idx]
        x, mask = (part[0, : self.people] for part in self.pipeline(*collate([clip])))
        padding = (0, 0, 0, 0, 0, self.people - len(x))
        x, mask = F.pad(x, (0, 0, *padding)), F.pad(mask, padding)
        item, hypergraph = self._build_structure(clip)
        item.x, item.mask = x.permute(2, 0, 1, 3).flatten(1), mask.permute(2, 0, 1)
        if self.has_geometry:
            features, edge_mask = (self.geometry or HyperedgeGeometry(hypergraph))(x, mask)
            item.edge_attr = features.permute(2, 0, 1, 3).flatten(1)
            item.edge_mask = edge_mask.permute(2, 0, 1)
        item.y = torch.tensor([-1 if clip.label is None else self.source.classes.index(clip.label)])
        item.clip_id = clip.id
        return item

    def _build_structure(self, clip: Clip) -> tuple[SkeletonData, Hypergraph]:
        if not self.per_clip:
            # Copies, so that a transform that works in place cannot change the other clips.
            item = copy.copy(self.shared).apply(
                torch.clone, "edge_index", "edge_weight", "edge_weight64"
            )
            item.edge_name = list(self.hypergraph.names)
            return item, self.hypergraph
        if isinstance(self.per_clip, str):
            clip_graph = build_hypergraph(self.per_clip, self.source.layout, clips=[clip])
        else:
            clip_graph = self.per_clip(clip)
        hypergraph = self.hypergraph | clip_graph
        return to_pyg(hypergraph), hypergraph
