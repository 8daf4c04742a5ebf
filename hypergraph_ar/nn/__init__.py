"""The layers of 3Mformer, usable in any PyTorch or PyG model."""

from hypergraph_ar.nn.hot import HoTLayer
from hypergraph_ar.nn.incidence import Incidence
from hypergraph_ar.nn.multi_order_pooling import MultiOrderPooling
from hypergraph_ar.nn.temporal_pooling import TemporalPooling

__all__ = ["HoTLayer", "Incidence", "MultiOrderPooling", "TemporalPooling"]
