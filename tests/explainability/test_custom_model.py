"""Explanation and pruning use only the ``HyperedgeModel`` protocol."""

import numpy as np
import pytest
import torch
from torch import nn

import hypergraph_ar as har
from hypergraph_ar.explainability.plotting import PLOT_FILES, draw_explanation
from hypergraph_ar.models.protocols import TokenAttention
from hypergraph_ar.models.registry import unregister_model

ACTIVE_EDGE = 3


class SingleEdgeModel(nn.Module):
    """Stores hyperedges in reverse order, and classifies from ``ACTIVE_EDGE`` alone."""

    def __init__(self, context):
        super().__init__()
        self.columns = list(reversed(range(len(context.hypergraph))))
        self.edges = torch.tensor(context.hypergraph.edges)[self.columns]
        self.linear = nn.Linear(3, context.num_classes)

    def compute_hyperedge_features(self, x, mask=None):
        return (x * mask[..., None]).mean((1, 2))[:, self.edges]

    def classify(self, m):
        return self.linear(m[:, self.columns.index(ACTIVE_EDGE)].mean(1))

    def compute_attention_maps(self, m):
        count = len(self.columns)
        return {"identity": TokenAttention("hyperedge", count, count, lambda i: torch.eye(len(i)))}

    def forward(self, x, mask):
        return self.classify(self.compute_hyperedge_features(x, mask))


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    har.register_model("single-edge", har.ModelSpec(SingleEdgeModel, uses_hypergraph=True))
    options = {"model": "single-edge", "hypergraph": "bones", "epochs": 1, "progress": False}
    yield har.train(clips, tmp_path_factory.mktemp("run"), layout="sbu", **options)
    unregister_model("single-edge")


def test_prune_keeps_the_hyperedge_that_a_custom_model_uses(run):
    result = har.prune(run, 1)
    assert (result.hypergraph, result.importance) == (run.hypergraph.select([ACTIVE_EDGE]), (1,))


def test_explain_scores_and_plots_a_custom_model(run, clips, tmp_path):
    explanation = har.explain(run, har.load(clips, "sbu")[0])
    assert np.flatnonzero(explanation.hyperedges).tolist() == [ACTIVE_EDGE]
    assert explanation.attention["identity"].groups[-1] == run.hypergraph.get_label(0)
    assert [path.name for path in draw_explanation(explanation, tmp_path)] == list(PLOT_FILES)
