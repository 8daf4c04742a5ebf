"""Each epoch's validation score, and the choice of the best epoch."""

from collections.abc import Mapping, Sequence
from itertools import batched

import torch
from torch.nn import functional as F

from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.training.inputs import TrainingInputs


@torch.no_grad()
def compute_validation_metrics(recognizer: Recognizer, inputs: TrainingInputs) -> dict[str, float]:
    """Compute top-1 and plain cross-entropy in evaluation mode, and restore the modules' modes."""
    modes = {module: module.training for module in recognizer.modules()}
    recognizer.eval()
    rows = []
    for indices in batched(range(len(inputs)), recognizer.context.config.batch_size, strict=False):
        *prepared, _ = (values.to(recognizer.device) for values in inputs.get_batch(indices))
        rows.append(recognizer.classify_prepared(*prepared).float())
    for module, mode in modes.items():
        module.training = mode
    logits, labels = torch.cat(rows).cpu(), inputs.labels.cpu()
    return {
        "validation_loss": F.cross_entropy(logits, labels).item(),
        "validation_top1": int((logits.argmax(1) == labels).sum()) / len(labels),
    }


def find_best_epoch(history: Sequence[Mapping[str, float]]) -> int:
    """Return the one-based epoch with the highest validation top-1, and then the lowest loss."""
    keys = [(epoch["validation_top1"], -epoch["validation_loss"]) for epoch in history]
    return keys.index(max(keys)) + 1
