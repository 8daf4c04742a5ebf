"""Recognize actions from skeletons with hypergraphs.

``__init__.pyi`` lists the public names. They are imported on first use, so that the command line
starts without loading torch.
"""

import lazy_loader

from hypergraph_ar.utils.logging import suppress_jit_warning

_import_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = suppress_jit_warning()(_import_attribute)
