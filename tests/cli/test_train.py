import json
import shutil
import signal
from dataclasses import replace

import numpy as np
import pydantic
import pytest

import hypergraph_ar as har
from hypergraph_ar.models.registry import get_model_spec, unregister_model
from tests.helpers.datasets import (
    FLAGS,
    assert_cli_error,
    patch_training_step,
    raise_keyboard_interrupt,
    read_directory_contents,
    write_dataset,
    write_skeleton,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(cli, out):
    return lambda data, *flags: cli("train", data, "--out", out, "--layout", "sbu", *FLAGS, *flags)


def test_train_writes_only_json_to_stdout(train, clips, out):
    result = train(clips, "--json", "--validation", 0.25, "--up-axis", "-z")
    saved = json.loads((out / "metrics.json").read_text())
    assert (result.status, json.loads(result.out)) == (0, {"run": str(out), **saved})
    assert "validating on 3" in result.err and "epoch 2/2" in result.err
    assert "up_axis=-z" in result.err and "actors=1" in result.err


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        (["--set", "dropuot=0.1"], ["dropuot", "Did you mean 'dropout'"]),
        (["--set", "dropout=lots"], ["dropout=lots"]),
        (["--set", "dropout"], ["dropout=VALUE"]),
        (["--set", "learning_rate=nan"], ["learning_rate"]),
        (["--epochs", "3"], ["epochs", "twice"]),
        (["--model", "3mfomer"], ["Did you mean '3mformer'"]),
        (["--preset", "papre"], ["Did you mean 'paper'"]),
        (["--protocol", "xsub"], ["protocol 'xsub'", "given"]),
        (["--validation", "20"], ["validation=20"]),
        (["--model", "msnet", "--set", "spd_windows=11"], ["window must be in 1..10", "got 11"]),
    ],
)
def test_train_writes_nothing_for_an_invalid_option(train, clips, out, arguments, fragments):
    assert_cli_error(train(clips, *arguments), *fragments)
    assert not out.exists()


def test_train_records_pattern_for_resume(cli, train, clips, out):
    pattern = "{split}-{label}-{take}"
    assert train(clips, "--pattern", pattern).status == 0
    assert json.loads((out / "run.json").read_text())["data"]["pattern"] == pattern
    assert cli("train", clips, "--out", out, "--resume").status == 0


def test_train_rejects_an_unknown_flag(train, clips, out):
    result = train(clips, "--epocs", 1)
    assert result.status == 2 and "--epocs" in result.err and not out.exists()


def test_train_names_a_missing_path(train, tmp_path, out):
    assert_cli_error(train(tmp_path / "nowhere"), "nowhere")
    assert not out.exists()


def test_train_names_an_unreadable_file(train, tmp_path, out):
    (tmp_path / "clips.npz").write_bytes(b"not an archive")
    assert_cli_error(train(tmp_path / "clips.npz"), "clips.npz")
    assert not out.exists()


def test_train_skips_and_names_an_unreadable_clip(train, clips, tmp_path):
    copy = shutil.copytree(clips, tmp_path / "data")
    (copy / "train/nod/empty.npy").touch()
    result = train(copy, "--json")
    assert json.loads(result.out)["train"]["clips"] == 12
    assert "Skipped" in result.err and "empty.npy" in result.err


def test_train_reports_expected_and_actual_joint_counts(train, tmp_path, out):
    data = write_dataset(
        tmp_path / "d", lambda path, _, r: np.save(path, r.normal(size=(5, 17, 3)))
    )
    assert_cli_error(train(data), 17, 15, "sbu")
    assert not out.exists()


def test_train_rejects_a_single_class(train, tmp_path, out):
    assert_cli_error(
        train(write_dataset(tmp_path / "data", write_skeleton, classes=["wave"])), "two classes"
    )
    assert not out.exists()


def test_train_does_not_overwrite_a_run(train, clips, run, out):
    before = read_directory_contents(shutil.copytree(run.path, out))
    assert_cli_error(train(clips), "a run", "--resume")
    assert read_directory_contents(out) == before


@pytest.mark.parametrize("resume", [[], ["--resume"]])
@pytest.mark.parametrize("name", ["run", "run/metrics.json"])
def test_train_does_not_overwrite_other_files(train, clips, tmp_path, name, resume):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_text("mine")
    assert_cli_error(train(clips, *resume), file)
    assert read_directory_contents(tmp_path) == {file: b"mine"}


def test_train_reports_divergence(train, clips, out):
    assert_cli_error(
        train(clips, "--set", "learning_rate=1e30"), "Training stopped", "learning_rate"
    )
    assert not (out / "metrics.json").exists()


@pytest.mark.parametrize(
    ("stop", "status"),
    [(raise_keyboard_interrupt, 130), (lambda _: signal.raise_signal(signal.SIGTERM), 143)],
)
def test_train_exits_on_a_signal_and_resumes(cli, train, clips, run, out, stop, status):
    with pytest.MonkeyPatch.context() as patch:
        patch_training_step(patch, 3, stop)
        result = train(clips)
    assert (result.status, result.out) == (status, "") and "--resume" in result.err
    assert cli("train", clips, "--out", out, "--resume").status == 0
    saved = [(directory / "weights.safetensors").read_bytes() for directory in (out, run.path)]
    assert saved[0] == saved[1]


def test_train_accepts_an_option_that_the_model_declares(train, clips, out, request):
    class Options(pydantic.BaseModel):
        gain: float = 1.0

    spec = replace(get_model_spec("tangent"), options=Options)
    har.register_model("scaled", spec)
    request.addfinalizer(lambda: unregister_model("scaled"))
    assert train(clips, "--model", "scaled", "--set", "gain=2").status == 0
    assert har.load_run(out).config.gain == 2
