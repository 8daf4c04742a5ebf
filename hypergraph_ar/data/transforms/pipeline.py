"""The transforms in their order."""

from typing import NamedTuple

from torch import Tensor, nn

from hypergraph_ar.config import Config
from hypergraph_ar.data.transforms import augment
from hypergraph_ar.data.transforms.collation import is_all_true
from hypergraph_ar.data.transforms.normalize import BodyReference, center_clip, normalize_per_frame
from hypergraph_ar.data.transforms.resample import resample, resample_unmasked
from hypergraph_ar.layouts import Layout


class View(NamedTuple):
    """A test-time augmentation: a span, in fractions of the clip's length, optionally mirrored."""

    span: tuple[float, float] = (0, 1)
    mirrored: bool = False


FULL_VIEW = View()


def list_views(config: Config) -> tuple[View, ...]:
    """List the views whose probabilities are averaged. They match the training augmentations."""
    if not config.views:
        return (FULL_VIEW,)
    margin = config.crop / 2
    spans = dict.fromkeys([(0, 1), (0, 1 - margin), (margin, 1)])
    return tuple(View(span, flip) for span in spans for flip in {False, bool(config.mirror)})


class SkeletonPipeline(nn.Module):
    """Resample and normalize a collated batch; in training mode, also augment it."""

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__()
        self.layout, self.config, self.body = layout, config, BodyReference(layout)
        self.views = list_views(config)

    def forward(self, x: Tensor, mask: Tensor, view: View = FULL_VIEW) -> tuple[Tensor, Tensor]:
        config, optional_mask = self.config, None
        crop = config.crop if self.training else 0
        if not crop and view.span == FULL_VIEW.span and is_all_true(mask):
            x = resample_unmasked(x, config.frames)
            mask = mask.new_ones(x.shape[:4])
        else:
            x, mask = resample(x, mask, config.frames, crop, view.span)
            optional_mask = mask
        if config.normalise == "paper":
            x = normalize_per_frame(x, optional_mask, self.body)
        else:
            x = center_clip(x, optional_mask, self.body)
        if config.normalise == "body" and self.body.upright and x.shape[-1] in (2, 3):
            x = self.body.align(x, optional_mask)
        if self.training and config.mirror:
            x, mask = augment.apply_random_mirror(x, mask, self.layout)
        elif view.mirrored:
            x, mask = augment.mirror_joints(x, mask, self.layout)
        if self.training and (config.rotate or config.stretch):
            x = augment.apply_random_affine(x, config.rotate, config.stretch)
        return x, mask
