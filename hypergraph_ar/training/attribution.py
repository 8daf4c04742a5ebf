"""Attribute a class's log-odds to each hyperedge and temporal block."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.protocols import HyperedgeModel
from hypergraph_ar.runs.recognizer import Recognizer

# Clips times hyperedges in one batch, so that larger hypergraphs get smaller batches.
BATCH_HYPEREDGES = 50_000
PATH_STEPS = 32


def compute_log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    """Compute ``log p - log (1 - p)`` of one class for each row."""
    others = logits.scatter(1, classes[:, None], -torch.inf).logsumexp(1)
    return logits.gather(1, classes[:, None])[:, 0] - others


def get_hyperedge_model(recognizer: Recognizer) -> HyperedgeModel:
    """Return the recognizer's model, or raise ``InputError`` if it is no ``HyperedgeModel``."""
    if not isinstance(recognizer.model, HyperedgeModel):
        raise InputError(
            f"Model {recognizer.context.config.model} has no hyperedge features to rank. Use a "
            "model that implements HyperedgeModel, such as 3mformer."
        )
    return recognizer.model


def attribute(
    recognizer: Recognizer, clips: Sequence[Clip], classes: Sequence[int] | None = None
) -> Tensor:
    r"""Compute the first-order Taylor term of each hyperedge and block in a class's log-odds.

    .. math:: a_{et} = \sum_c M_{etc} \, \partial s / \partial M_{etc}, \qquad
        s = \log p - \log (1 - p)

    It estimates how far :math:`s` falls if those features are set to zero. Unlike the loss,
    :math:`s` keeps its gradient when probabilities saturate. The clips form one batch, and
    the recognizer is left in evaluation mode.

    Args:
        classes: One class index per clip; by default, the predicted ones.

    Shapes:
        - output: ``(clips, hyperedges, blocks)`` on the CPU, in the hypergraph's order.
    """
    model = get_hyperedge_model(recognizer.eval())
    with torch.no_grad():
        m = model.compute_hyperedge_features(*recognizer.pipeline(*recognizer.collate(list(clips))))
    return _compute_attributions(model, m, _compute_gradient(model, m, classes))


def integrate_gradients(model: HyperedgeModel, x: Tensor, mask: Tensor, class_index: int) -> Tensor:
    r"""Compute integrated gradients (Sundararajan et al., 2017) of one clip's log-odds.

    .. math:: a_{et} = \sum_c (M - M^0)_{etc} \int_0^1 \partial_{etc} s(M^0 + u (M - M^0)) \, du

    The baseline :math:`M^0` is that of a clip with no observed joint, so input-independent terms
    get no attribution. The terms add up to :math:`s(M) - s(M^0)`.

    Shapes:
        - x, mask: the pipeline's output for one clip.
        - output: ``(hyperedges, blocks)`` on the CPU, in the hypergraph's order.
    """
    with torch.no_grad():
        m = model.compute_hyperedge_features(x, mask)
        baseline = model.compute_hyperedge_features(x, torch.zeros_like(mask))
    steps = (torch.arange(PATH_STEPS).to(m).view(-1, 1, 1, 1) + 0.5) / PATH_STEPS
    total = torch.zeros_like(m)
    for batch in steps.split(max(BATCH_HYPEREDGES // m.shape[1], 1)):
        interpolated = baseline + batch * (m - baseline)
        total += _compute_gradient(model, interpolated, [class_index] * len(batch)).sum(0)
    return _compute_attributions(model, m - baseline, total / PATH_STEPS)[0]


def _compute_gradient(model: HyperedgeModel, m: Tensor, classes: Sequence[int] | None) -> Tensor:
    with torch.enable_grad():
        m = m.detach().requires_grad_()
        logits = model.classify(m)
        targets = logits.argmax(1) if classes is None else torch.tensor(classes, device=m.device)
        return torch.autograd.grad(compute_log_odds(logits, targets).sum(), m)[0]


def _compute_attributions(model: HyperedgeModel, change: Tensor, gradient: Tensor) -> Tensor:
    return (change * gradient).sum(-1).cpu()[:, torch.as_tensor(model.columns).argsort()]
