"""Attribute a prediction to joints, time spans and hyperedges."""

from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.errors import make_unknown_name_error
from hypergraph_ar.explainability.attention_maps import AttentionMap, build_attention_maps
from hypergraph_ar.explainability.time_spans import (
    compute_frame_times,
    convert_to_clip_spans,
    count_spans,
    find_used_frames,
)
from hypergraph_ar.hypergraphs.hypergraph import Hypergraph
from hypergraph_ar.models.protocols import HyperedgeModel
from hypergraph_ar.runs.clip_inputs import ClipLike, to_clip
from hypergraph_ar.runs.recognizer import average_probabilities
from hypergraph_ar.runs.run import Run, to_run
from hypergraph_ar.training.attribution import compute_log_odds, integrate_gradients


@dataclass(frozen=True, eq=False)
class Explanation:
    """The evidence for one class in one clip, in log-odds. Negative scores oppose the class.

    Args:
        joints: For each joint, the decrease in log-odds when it is masked.
        spans: ``(spans, 2)``: each time span's first frame, and the frame after its last.
        moments: For each span, the decrease when all joints are masked during it.
        joint_moments: ``(spans, joints)``: the decrease when one joint is masked during one span.
        hyperedges: Each hyperedge's integrated gradient; empty unless it is a ``HyperedgeModel``.
        attention: The model's attention matrices, by the name of their token.
    """

    clip: Clip
    hypergraph: Hypergraph
    label: str
    probability: float
    joints: NDArray[np.float32]
    spans: NDArray[np.int64]
    moments: NDArray[np.float32]
    joint_moments: NDArray[np.float32]
    hyperedges: NDArray[np.float32]
    attention: dict[str, AttentionMap]

    def summary(self, hyperedges: int | None = None) -> dict[str, Any]:
        """Return JSON values: spans, and joints and the top ``hyperedges`` by descending score."""
        graph = self.hypergraph
        return {
            "id": self.clip.id,
            "label": self.label,
            "probability": self.probability,
            "joints": [
                {"joint": graph.layout.joints[index], "score": float(self.joints[index])}
                for index in argsort_descending(self.joints)
            ],
            "moments": [
                {"start": start, "end": end, "score": float(score)}
                for (start, end), score in zip(self.spans.tolist(), self.moments, strict=True)
            ],
            "hyperedges": [
                {
                    "name": graph.get_label(index),
                    "joints": graph.members(index),
                    "score": float(self.hyperedges[index]),
                }
                for index in argsort_descending(self.hyperedges)[:hyperedges]
            ],
        }


def argsort_descending(scores: NDArray[np.float32]) -> list[int]:
    """Return the indices by descending score, with ties in their original order."""
    return np.argsort(-scores, kind="stable").tolist()


def explain(run: str | Path | Run, clip: ClipLike, label: str | None = None) -> Explanation:
    """Compute the evidence for ``label``; by default, for the predicted class."""
    run = to_run(run)
    run.directory.check_skeleton("explain")
    if label is not None and label not in run.classes:
        raise make_unknown_name_error("class", label, run.classes)
    clip = to_clip(clip, run.layout)
    prediction = run.predict(clip)
    class_index = run.classes.index(prediction.label if label is None else label)
    batch = run.recogniser.collate([clip])
    bounds, occlusion = _compute_occlusion_scores(run, *batch, class_index, clip.mask.shape[1])
    hyperedges, attention = np.zeros(0, np.float32), {}
    if isinstance(run.model, HyperedgeModel):
        x, mask = run.recogniser.pipeline(*batch)
        hyperedges = integrate_gradients(run.model, x, mask, class_index).sum(1).numpy()
        with torch.no_grad():
            m = run.model.compute_hyperedge_features(x, mask)
        attention = build_attention_maps(
            run.model, m, run.hypergraph, occlusion[-1, :-1], hyperedges
        )
    return Explanation(
        clip,
        run.hypergraph,
        run.classes[class_index],
        float(prediction.scores[class_index]),
        joints=occlusion[-1, :-1],
        spans=convert_to_clip_spans(bounds, batch[1], clip),
        moments=occlusion[:-1, -1],
        joint_moments=occlusion[:-1, :-1],
        hyperedges=hyperedges,
        attention=attention,
    )


@torch.no_grad()
def _compute_occlusion_scores(
    run: Run, x: Tensor, mask: Tensor, class_index: int, max_span_count: int
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Compute the decrease in log-odds when each joint is masked in each of equal time spans.

    Joints are masked after each member's pipeline, which would otherwise interpolate them or move
    the others.

    Returns:
        The spans' bounds in fractional frames of the collated clip ``x``, and the decreases
        ``(spans + 1, joints + 1)``, whose last row and column mask all spans and all joints.
    """
    members = run.recogniser.members
    ranges = [find_used_frames(member, x, mask) for member in members]
    first, last = np.min(ranges), np.max(ranges)
    span_count = min(*map(count_spans, members), last - first + 1, max_span_count)
    bounds = np.linspace(first, last, span_count + 1)
    joints = torch.cat([torch.eye(mask.shape[3]), torch.ones(1, mask.shape[3])]).bool()
    member_logits = []
    for member, frame_range in zip(members, ranges, strict=True):
        span_indices = np.digitize(compute_frame_times(member, *frame_range), bounds[1:-1])
        frames = torch.from_numpy(span_indices) == torch.arange(span_count)[:, None]
        frames = torch.cat([frames, torch.ones_like(frames[:1])])
        features, feature_mask = member.pipeline(x, mask)
        occlusions = (
            (frame_mask[:, None] & joint_masks[:, None]).to(mask.device)[:, None]
            for frame_mask in frames
            for joint_masks in joints.split(run.config.batch_size)
        )
        masks = chain([feature_mask], (feature_mask & ~occlusion for occlusion in occlusions))
        # The mask also zeroes a joint's timing channels, as the pipeline does.
        logits = [member.model(features * m[..., None], m).float() for m in masks]
        member_logits.append(torch.cat(logits))
    fused = average_probabilities(member_logits)
    classes = torch.full((len(fused),), class_index, device=fused.device)
    log_odds = compute_log_odds(fused, classes)
    return bounds, (log_odds[0] - log_odds[1:]).view(span_count + 1, -1).cpu().numpy()
