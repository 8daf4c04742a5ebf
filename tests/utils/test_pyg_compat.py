from unittest.mock import Mock

import pytest
from torch import Tensor
from torch_geometric import inspector

from hypergraph_ar.nn import HoTLayer
from hypergraph_ar.utils.pyg_compat import patch_eval_type


@pytest.mark.filterwarnings("error")  # Python 3.14 warns of the call that 3.15 rejects.
def test_layer_construction_emits_no_warning():
    layer = HoTLayer(4, 4)
    assert layer.inspector.get_signature("aggregate").param_dict["index"].type is Tensor


@pytest.mark.parametrize(
    ("hint", "expected"),
    [(None, None), (int, int), ("Tensor | None", Tensor | None), (list["Tensor"], list[Tensor])],
)
def test_eval_type_resolves_hints(hint, expected):
    assert inspector.eval_type(hint, {"Tensor": Tensor}) == expected


@pytest.mark.parametrize("error", [None, TypeError, DeprecationWarning])
def test_patch_eval_type_replaces_only_a_failing_function(error, monkeypatch):
    eval_type = Mock(side_effect=error)
    monkeypatch.setattr(inspector, "eval_type", eval_type)
    patch_eval_type()
    assert (inspector.eval_type is eval_type) == (error is None)
