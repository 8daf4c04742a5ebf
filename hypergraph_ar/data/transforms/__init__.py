"""Transforms from files' coordinates to model input, on whole batches of tensors."""

from hypergraph_ar.data.transforms.collation import collate
from hypergraph_ar.data.transforms.pipeline import SkeletonPipeline
from hypergraph_ar.data.transforms.scene import ScenePipeline

__all__ = ["ScenePipeline", "SkeletonPipeline", "collate"]
