"""Scenarios for each rank of ``torchrun -m tests.helpers.distributed_worker DATA OUT``."""

import errno
import hashlib
import io
import json
import os
import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest
from torch import nn

import hypergraph_ar as har
from hypergraph_ar.cli import main
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.training.lightning_module import ClassificationModule
from tests.helpers.datasets import FLAGS, patch_training_step

# Of 15 clips, 7 a batch leaves one process without a clip in each epoch's last step.
DETERMINISTIC_OPTIONS = {
    "model": "linear",
    "batch_size": 7,
    "epochs": 3,
    "frames": 4,
    "optimiser": "sgd",
}
DETERMINISTIC_OPTIONS |= {"normalise": "body", "crop": 0, "rotate": 0, "stretch": 0}


class Linear(nn.Linear):
    """A model with no randomness and no batch statistics, so the world size cannot affect it."""

    def __init__(self, context):
        super().__init__(4 * 15 * 3, context.num_classes)

    def forward(self, x, mask):
        return super().forward(x.flatten(1))


def run_command(*arguments):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        status = main(arguments)
    return {"status": status, "out": out.getvalue(), "err": err.getvalue()}


def record_training(run_training, out):
    """Train, recording this process's weights at each step, and what it scores and writes."""
    events = {"weights": [], "scored": [], "written": []}
    collate, finish_batch = Recognizer.collate, ClassificationModule.on_train_batch_end

    def record_weights(module, *_):
        finish_batch(module)
        content = b"".join(weight.detach().numpy().tobytes() for weight in module.parameters())
        events["weights"].append(hashlib.sha256(content).hexdigest())

    def record_clips(recognizer, clips):
        events["scored"] += [clip.id for clip in clips if "test-" in clip.id]
        return collate(recognizer, clips)

    def record_writes(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if event == "open" and str(arguments[0]) == str(out / "complete"):
            return  # Each rank's unnamed temporary file of prepared clips.
        if (is_write or event in ("os.mkdir", "os.remove")) and str(out / "complete") in str(
            arguments[0]
        ):
            events["written"].append(str(arguments[0]))

    sys.addaudithook(record_writes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ClassificationModule, "on_train_batch_end", record_weights)
        patch.setattr(Recognizer, "collate", record_clips)
        return run_training("complete", "--json") | events


def raise_disk_full(_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def run_scenarios(data, out, rank):
    def run_training(name, *arguments):
        return run_command(
            "train", data, "--out", out / name, "--layout", "sbu", *FLAGS, *arguments
        )

    report = {"complete": record_training(run_training, out)}
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        with pytest.MonkeyPatch.context() as patch:
            patch_training_step(
                patch,
                4,
                lambda _, signal_number=signal_number: rank and signal.raise_signal(signal_number),
            )
            report[signal_number.name] = run_training("resumed", "--resume")
    with pytest.MonkeyPatch.context() as patch:
        patch_training_step(patch, 4, lambda _: patch.setattr(os, "fsync", raise_disk_full))
        report["full"] = run_training("resumed", "--resume")
    report["resumed"] = run_training("resumed", "--resume")
    report["mismatch"] = run_training("mismatch", "--seed", rank)
    har.register_model("linear", Linear)
    har.train(data, out / "linear", layout="sbu", progress=False, **DETERMINISTIC_OPTIONS)
    (out / f"{rank}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    run_scenarios(sys.argv[1], Path(sys.argv[2]), int(os.environ["RANK"]))
