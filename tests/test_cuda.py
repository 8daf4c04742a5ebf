"""Run each test on the CPU, and with ``pytest --cuda tests/test_cuda.py`` on a GPU too.

The CPU cases are a small subset, which keeps the test bodies working where there is no GPU.
"""

import copy
import json

import numpy as np
import pytest
import torch

import benchmarks
import hypergraph_ar as har
from hypergraph_ar.models.registry import unregister_model
from tests.helpers.datasets import TINY, patch_training_step, raise_keyboard_interrupt

OPTIONS = TINY | {"layout": "sbu", "progress": False}
REQUIRES_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs --cuda and a GPU")


def make_cuda_case(*values):
    return pytest.param("cuda", *values, marks=REQUIRES_CUDA)


parametrize_device = pytest.mark.parametrize("device", ["cpu", make_cuda_case()])


@pytest.fixture(autouse=True)
def full_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="module")
def data(clips):
    return har.load(clips, "sbu")


@pytest.mark.parametrize(
    ("device", "name", "options"),
    [
        ("cpu", "3mformer", {"orders": "1,2", "embedding": 8}),
        *(make_cuda_case(name, {}) for name in har.list_models() if name != "tangent"),
        *(
            make_cuda_case("3mformer", options)
            for options in (
                {"preset": "paper"},
                {"attention": "softmax", "edge_pooling": "max", "orders": "1,2"},
                {"backbone": "graph", "variant": "tp", "time_pooling": "trilinear"},
            )
        ),
    ],
)
def test_logits_and_gradients_equal_those_of_the_cpu(device, name, options):
    torch.manual_seed(0)
    model = har.create_model(name, "sbu", 4, dropout=0, edge_dropout=0, **options).double()
    x, mask = torch.randn(3, 2, 30, 15, 3).double(), torch.rand(3, 2, 30, 15) > 0.1
    mask[0, 1] = False
    results = []
    for target in ("cpu", device):
        moved = copy.deepcopy(model).to(target)
        logits = moved(x.to(target), mask.to(target))
        results.append([logits, *torch.autograd.grad(logits.square().sum(), moved.parameters())])
    torch.testing.assert_close(*results, check_device=False, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("device", "model", "precision"),
    [
        ("cpu", "tangent", "float32"),
        *(
            make_cuda_case(model, precision)
            for model in ("3mformer", "stgcn", "hgcn", "msnet", "spdnet", "tangent")
            for precision in ("float32", "bf16")
        ),
    ],
)
def test_train_learns_and_its_run_scores_equally_on_cpu(device, model, precision, data, tmp_path):
    options = OPTIONS | {"epochs": 15, "model": model, "precision": precision}
    run = har.train(data, tmp_path, device=device, **options)
    assert run.recogniser.device.type == device and run.metrics["test"]["top1"] > 0.8
    on_cpu = har.load_run(tmp_path, "cpu").score(data[index] for index in data.split().test)
    np.testing.assert_allclose(on_cpu.probabilities, har.evaluate(run).probabilities, atol=1e-3)


@pytest.mark.parametrize(
    ("first_device", "second_device"),
    [
        ("cpu", "cpu"),
        *map(make_cuda_case, ("cuda", "cpu")),
        pytest.param("cpu", "cuda", marks=REQUIRES_CUDA),
    ],
)
def test_train_resumes_on_either_device(first_device, second_device, data, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch_training_step(patch, 4, raise_keyboard_interrupt)
        har.train(data, tmp_path, device=first_device, **OPTIONS)
    run = har.train(data, tmp_path, resume=True, device=second_device, **OPTIONS)
    assert run.recogniser.device.type == second_device
    assert len(run.metrics["train"]["epochs"]) == OPTIONS["epochs"]


@parametrize_device
def test_explain_and_predict_segments_match_the_cpu(device, run, data):
    runs = [har.load_run(run.path, target) for target in (device, "cpu")]
    np.testing.assert_allclose(*(har.explain(r, data[0]).joints for r in runs), atol=1e-3)
    assert len({har.predict_segments(r, data[0])[0].label for r in runs}) == 1


@parametrize_device
def test_prune_matches_the_cpu(device, run):
    actual, expected = (har.prune(har.load_run(run.path, target), 5) for target in (device, "cpu"))
    assert len(actual.hypergraph) == 5
    assert sum(actual.importance) == pytest.approx(sum(expected.importance), abs=1e-3)


class MeanPoseModel(torch.nn.Linear):
    def __init__(self, context):
        super().__init__(3, context.num_classes)

    def forward(self, x, mask):
        return super().forward(x.mean((1, 2, 3)))


@parametrize_device
def test_export_leaves_the_run_on_its_device(device, data, tmp_path, request):
    har.register_model("mean-pose", MeanPoseModel)
    request.addfinalizer(lambda: unregister_model("mean-pose"))
    options = {"model": "mean-pose", "normalise": "paper"} if device == "cpu" else {}
    run = har.train(data, tmp_path / "run", device=device, **OPTIONS | options)
    assert har.export(run, tmp_path / "model.onnx") < 1e-4
    assert run.recogniser.device.type == device


@parametrize_device
def test_finetune_runs_on_the_device(device, run, data, tmp_path):
    parent = har.load_run(run.path, device)
    tuned = har.train(data, tmp_path, init=parent, device=device, epochs=1, progress=False)
    assert tuned.directory.is_finished and tuned.recogniser.device.type == device


@parametrize_device
def test_robustness_without_noise_matches_compare(device, data, tmp_path):
    models = "3mformer,tangent" if device == "cpu" else "3mformer,msnet"
    options = TINY | {"seeds": 1, "device": device, "costs": device == "cuda"}
    compared = benchmarks.compare(data, tmp_path, models, **options)
    noisy = benchmarks.robustness([tmp_path], tmp_path, levels=[0, 0.1], map_clips=1)
    for first, second in zip(compared.results["entries"], noisy.results["entries"], strict=True):
        assert first["top1"] == second["top1"][0]


@REQUIRES_CUDA
def test_speed_reports_the_gpu_name(cli):
    result = cli("speed", "--models=3mformer", "--shapes=small", "--set=device=cuda", "--json")
    assert json.loads(result.out)[0]["device"] == torch.cuda.get_device_name()
