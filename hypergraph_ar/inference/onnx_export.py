"""Export a run as one ONNX file that maps raw coordinates to class probabilities."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hypergraph_ar.data.clip import Clip
from hypergraph_ar.data.transforms.conventions import Conventions, convert_clip
from hypergraph_ar.errors import InputError
from hypergraph_ar.models.registry import get_model_spec
from hypergraph_ar.nn import kernels
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.runs.run import Run, load_run
from hypergraph_ar.utils.io import check_no_overwrite, write_bytes
from hypergraph_ar.utils.logging import suppress_library_logs
from hypergraph_ar.utils.optional_dependencies import require_extra

OPSET = 18
TOLERANCE = 1e-4
# Clips, people and frames. The first is traced; the exported model is verified at all of them.
_INPUT_SIZES = (3, 2, 7), (1, 1, 1), (1, 1, 45), (2, 3, 120)
_HINT = "Use the run through `predict` or `load_run`."


class _GaussJordanSolve(TorchFunctionMode):
    """Replace ``torch.linalg.solve``, which ONNX lacks, for small positive definite systems."""

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.linalg.solve:
            return func(*args, **kwargs or {})
        size, system = args[0].shape[-1], torch.cat(args, -1)
        for pivot, unit in enumerate(torch.eye(size)[..., None]):
            column = system[..., pivot, None]
            system = system - (column - unit) * (system[:, pivot, None] / column[:, pivot, None])
        return system[..., size:]


def _to_dict(conventions: Conventions) -> dict[str, Any]:
    return {name: getattr(conventions, name) for name in ("up_axis", "handedness", "frame_rate")}


def _compute_axis_conversion(recognizer: Recognizer) -> Tensor | None:
    """Compute the matrix from the stated conventions to the run's; ``None`` if they are equal."""
    stated, trained = recognizer.input_conventions, recognizer.conventions
    identity = np.eye(recognizer.context.config.coords, dtype=np.float32)
    joints = np.broadcast_to(identity, (1, 100, *identity.shape))  # Each joint is a unit vector.
    converted = convert_clip(Clip("axes", None, joints, joints.any(3)), stated, trained).joints
    if converted.shape != joints.shape:
        raise InputError(
            f"An ONNX file cannot convert from frame_rate={stated.frame_rate:g}. Omit it, and "
            f"resample the file's input to the run's {trained.frame_rate:g} frames per second."
        )
    return None if np.array_equal(converted, joints) else torch.tensor(converted[0, 0])


class _Scorer(nn.Module):
    """Convert and mask the joints as ``collate`` does, then apply the recognizer and a softmax."""

    def __init__(self, recognizer: Recognizer) -> None:
        super().__init__()
        self.recognizer = recognizer
        self.axis_conversion = _compute_axis_conversion(recognizer)

    def forward(self, joints: Tensor, mask: Tensor) -> Tensor:
        mask = mask & joints.isfinite().all(-1)
        x = torch.where(mask[..., None], joints, 0)
        if self.axis_conversion is not None:
            x = x @ self.axis_conversion
        if not torch.compiler.is_exporting():
            return self.recognizer(x, mask).softmax(1)
        with _GaussJordanSolve():
            return self.recognizer(x, mask).softmax(1)


def _generate_inputs(run: Run, sizes: tuple[int, int, int]) -> tuple[Tensor, Tensor]:
    """Generate random poses, with some joints and the first clip's other people missing."""
    random, shape = torch.Generator().manual_seed(0), (len(run.layout.joints), run.config.coords)
    joints = torch.randn(*sizes[:2], 1, *shape, generator=random)
    joints = joints + 0.1 * torch.randn(*sizes, *shape, generator=random)
    mask = torch.rand(*sizes, shape[0], generator=random) < 0.95
    mask[0, 1:] = False
    return joints, mask


def _convert_to_onnx(run: Run, scorer: nn.Module) -> bytes:
    axes = dict(enumerate(map(torch.export.Dim, ("clips", "people", "frames"))))
    # `joints` and `mask` share their axes, which the exporter reports as unused axis names.
    with suppress_library_logs("torch", "onnxscript", "onnx_ir", messages=["# The axis name"]):
        program = torch.onnx.export(
            scorer,
            _generate_inputs(run, _INPUT_SIZES[0]),
            output_names=["scores"],
            opset_version=OPSET,
            dynamic_shapes=(axes, axes),
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, which contain local paths.
    model.producer_name, model.producer_version = "hypergraph-ar", version("hypergraph-ar")
    metadata: dict[str, Any] = {"classes": run.classes, "joints": run.layout.joints}
    metadata |= {"window": run.directory.clip_frames, "layout": run.layout.name}
    trained, stated = map(_to_dict, (run.recogniser.conventions, run.recogniser.input_conventions))
    metadata["training_conventions"] = trained
    metadata["input_conventions"] = {name: stated[name] or trained[name] for name in trained}
    for key, value in (metadata | {"model": run.config.model}).items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        model.metadata_props.add(key=key, value=text)
    return model.SerializeToString()


def _compute_max_difference(content: bytes, examples: list[tuple[Tensor, Tensor, Tensor]]) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    differences = []
    for joints, mask, expected in examples:
        (scores,) = session.run(None, {"joints": joints.numpy(), "mask": mask.numpy()})
        differences.append(np.abs(scores - expected.numpy()).max())
    return float(np.max(differences))


def export(run: str | Path | Run, out: str | Path, *, overwrite: bool = False) -> float:
    """Write the run as ONNX, and return the maximum score difference of onnxruntime from torch.

    The file converts from the ``up_axis`` and ``handedness`` that ``run`` was loaded with.

    Shapes:
        - joints: ``(clips, people, frames, joints, coords)``; mask: the same without coords.
        - scores: ``(clips, classes)``.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise InputError(f"`out` must end in .onnx, got {out}.")
    check_no_overwrite(out, overwrite)
    require_extra("onnx", "onnx", "onnxscript", "onnxruntime")
    if isinstance(run, Run):  # The export freezes the model, so it works on a copy.
        run = load_run(run.path, "cpu", run.views, **_to_dict(run.recogniser.input_conventions))
    else:
        run = Run(run, "cpu")
    for member in run.directory.member_runs:
        if not get_model_spec(member.config.model).supports_onnx:
            raise InputError(
                f"Model {member.config.model} does not support ONNX export: it needs operators "
                f"that ONNX lacks, such as eigendecompositions. {_HINT}"
            )
    scorer = _Scorer(run.recogniser).eval().requires_grad_(False)
    with kernels.torch_only():  # This also fills the layers' caches, which tracing would corrupt.
        inputs = [_generate_inputs(run, sizes) for sizes in _INPUT_SIZES]
        examples = [(joints, mask, scorer(joints, mask)) for joints, mask in inputs]
    try:
        content = _convert_to_onnx(run, scorer)
        difference = _compute_max_difference(content, examples)
    except Exception as error:  # The exporter and onnxruntime share no error class.
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(f"ONNX export of {run.config.model} failed ({cause}). {_HINT}") from error
    if not difference <= TOLERANCE:
        raise InputError(
            f"The ONNX scores of {run.path} differ by {difference:.2g}, above {TOLERANCE}. {_HINT}"
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(out, content)
    return difference
