import errno
import json
import os
import shutil
import sys

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import hypergraph_ar as har
from hypergraph_ar.runs.directory import RunDirectory
from tests.helpers.datasets import (
    FLAGS,
    TINY,
    assert_cli_error,
    has_same_weights,
    interrupt_at_step,
    patch_training_step,
    read_directory_contents,
    run_python,
)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def train(cli, clips, out):
    return lambda *arguments: cli(
        "train", clips, "--out", out, "--layout", "sbu", *FLAGS, *arguments
    )


def create_interrupted_run(clips, directory, **options):
    """Create a run that was interrupted in its second epoch."""
    with interrupt_at_step(4):
        har.train(clips, directory, layout="sbu", progress=False, **TINY | options)
    return directory


@pytest.fixture(scope="module")
def unfinished(clips, tmp_path_factory):
    return create_interrupted_run(clips, tmp_path_factory.mktemp("unfinished"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks a process that has loaded torch")
def test_resume_after_sigkill_reaches_same_weights(clips, tmp_path):
    stdout = run_python("-m", "tests.helpers.sigkill_worker", clips, tmp_path)
    kills = list(map(json.loads, stdout.splitlines()))
    assert [
        (result["status"], result["has_same_weights"], result["partial_count"]) for result in kills
    ] == [(-9, True, 0)] * 20
    file_lists = [" ".join(result["files"]) for result in kills]
    assert any(".checkpoint.ckpt." in names for names in file_lists), (
        "no SIGKILL occurred during a write"
    )
    assert {"checkpoint.ckpt" in result["files"] for result in kills} == {False, True}


WRITES = "run.json hypergraph.json split.json checkpoint.ckpt checkpoint.ckpt weights.safetensors"


@pytest.mark.parametrize(
    ("write_index", "name"),
    list(enumerate([*WRITES.split(), "familiarity.json", "scores.npz", "metrics.json"])),
)
def test_full_disk_preserves_saved_files(train, run, out, write_index, name):
    before = []

    def fsync(_):
        before.append(
            {
                file: c
                for file, c in read_directory_contents(out).items()
                if file.suffix != ".partial"
            }
        )
        if len(before) > write_index:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert_cli_error(train(), out / name, "No space left", "--resume")
    assert exclude_lock_file(read_directory_contents(out)) == exclude_lock_file(before[-1])
    assert train("--resume").status == 0 and has_same_weights(run, RunDirectory(out))


def exclude_lock_file(files):
    return {file: content for file, content in files.items() if file.name != ".lock"}


def flip_bit(content):
    middle = len(content) * 2 // 3
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("corrupt", [lambda c: b"", lambda c: c[: len(c) // 2], flip_bit])
def test_corrupt_checkpoint_is_rejected_and_preserved(train, run, unfinished, out, corrupt):
    file = shutil.copytree(unfinished, out) / "checkpoint.ckpt"
    file.write_bytes(corrupt(file.read_bytes()))
    before = read_directory_contents(out)
    assert_cli_error(train("--resume"), file, "damaged", "delete it")
    assert exclude_lock_file(read_directory_contents(out)) == exclude_lock_file(before)
    file.unlink()
    assert train("--resume").status == 0 and has_same_weights(run, RunDirectory(out))


def test_checkpoint_of_other_run_is_rejected(train, clips, unfinished, out, tmp_path):
    other = create_interrupted_run(clips, tmp_path / "other", seed=1)
    shutil.copy(other / "checkpoint.ckpt", shutil.copytree(unfinished, out))
    assert_cli_error(train("--resume"), "does not belong")


def test_load_run_detects_flipped_bit(run, out):
    file = shutil.copytree(run.path, out) / "weights.safetensors"
    file.write_bytes(flip_bit(file.read_bytes()))
    with pytest.raises(har.InputError, match=r"weights.safetensors is damaged"):
        har.load_run(out)


def test_concurrent_training_is_rejected(train, run, clips, out, monkeypatch):
    results = []
    patch_training_step(monkeypatch, 4, lambda _: results.extend([train(), train("--resume")]))
    first = har.train(clips, out, layout="sbu", progress=False, **TINY)
    assert_cli_error(results[0], "already contains a run")
    assert_cli_error(results[1], "Another training")
    assert has_same_weights(run, first)


def test_resume_preserves_concurrently_finished_run(train, run, unfinished, out, monkeypatch):
    shutil.copytree(unfinished, out)
    acquire_lock = RunDirectory.acquire_lock

    def finish_before_lock(directory):
        shutil.rmtree(out)
        shutil.copytree(run.path, out)
        return acquire_lock(directory)

    monkeypatch.setattr(RunDirectory, "acquire_lock", finish_before_lock)
    assert train("--resume").status == 0
    assert (out / "metrics.json").read_bytes() == (run.path / "metrics.json").read_bytes()


def test_commands_reject_newer_format(cli, train, clips, unfinished, out, tmp_path):
    file, clip = shutil.copytree(unfinished, out) / "run.json", clips / "test/nod/test-nod-0.npy"
    file.write_text(json.dumps({"format": 99, "config": {"new": 1}}))
    before = read_directory_contents(tmp_path)
    for result in (
        train("--resume"),
        cli("train", clips, "--out", tmp_path / "new", "--init", out),
        cli("evaluate", out),
        cli("predict", out, clip),
        cli("explain", out, clip, "--out", tmp_path / "explanation"),
        cli("export", out, "--out", tmp_path / "model.onnx"),
    ):
        assert_cli_error(result, "format 99", "Upgrade")
    assert read_directory_contents(tmp_path) == before


def test_tensorboard_logs_each_step_once_after_resume(train, clips, run, out):
    create_interrupted_run(clips, out, tensorboard=True)
    assert train("--resume", "--tensorboard").status == 0 and has_same_weights(
        run, RunDirectory(out)
    )
    log = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [event.step for event in log.Scalars("train/loss")] == [1, 2, 3, 4, 5, 6]
    losses = [epoch["loss"] for epoch in run.metrics["train"]["epochs"]]
    assert [event.value for event in log.Scalars("train/epoch_loss")] == pytest.approx(losses)


def test_missing_extra_is_reported_before_writing(cli, train, run, out, monkeypatch):
    for module in ("tensorboard", "onnxscript"):
        monkeypatch.setitem(sys.modules, module, None)
    assert_cli_error(train("--tensorboard"), "hypergraph-ar[tensorboard]")
    assert_cli_error(cli("export", run.path, "--out", out / "model.onnx"), "hypergraph-ar[onnx]")
    assert not out.exists()
