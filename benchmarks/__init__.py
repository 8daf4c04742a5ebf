"""Experiments that train, score or time several models. Names are imported on first use."""

import lazy_loader

from hypergraph_ar.utils.logging import suppress_jit_warning

_load_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = suppress_jit_warning()(_load_attribute)
