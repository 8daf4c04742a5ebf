"""Kill trainings with SIGKILL and resume them: ``python -m tests.helpers.sigkill_worker DATA OUT``.

Each child is forked from this process, which has loaded the libraries. It is killed after a random
number of function calls and returns, which does not depend on the speed of the machine.
"""

import json
import os
import random
import signal
import sys
from pathlib import Path

import torch

import hypergraph_ar as har
from hypergraph_ar.training import lightning_module
from hypergraph_ar.utils import io
from tests.helpers.datasets import TINY, has_same_weights

#: By scope: anywhere, in any write, and while a checkpoint is partly written.
KILL_COUNTS = {"training": 12, "write": 6, "checkpoint": 2}
WRITE_CODE_OBJECTS = io.write_bytes.__code__, io.open_atomic.__wrapped__.__code__


def train_or_resume(data, out):
    return har.train(data, out, resume=True, progress=False, **TINY | {"epochs": 3})


def count_events(data, out, scope, kill_event=0):
    """Train and count the events in ``scope``. Send SIGKILL at ``kill_event``."""
    count = 0

    def count_event(frame, *_):
        nonlocal count
        if scope != "training" and frame.f_code not in WRITE_CODE_OBJECTS:
            return
        if scope != "checkpoint" or any(out.glob(".checkpoint.ckpt.*")):
            count += 1
            if count == kill_event:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count_event)
    train_or_resume(data, out)
    sys.setprofile(None)
    return count


def main(source, out):
    torch.set_num_threads(1)  # Thread pools do not survive a fork.
    lightning_module.CHECKPOINT_INTERVAL_SECONDS = 0  # The event count must not depend on time.
    data, generator = har.load(source, "sbu"), random.Random(0)
    expected = train_or_resume(data, out / "complete")
    for scope, kill_count in KILL_COUNTS.items():
        # The margin allows for caches, which make later trainings a little shorter.
        event_count = int(0.98 * count_events(data, out / f"count-{scope}", scope))
        for kill_index in range(kill_count):
            kill_event = 1 + int((kill_index + generator.random()) * event_count / kill_count)
            directory = out / f"{scope}-{kill_event}"
            if not (child_pid := os.fork()):
                try:
                    count_events(data, directory, scope, kill_event)
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1])
            files = [file.name for file in directory.glob("*")]
            resumed = train_or_resume(data, directory)
            result = {
                "status": status,
                "files": files,
                "has_same_weights": has_same_weights(expected, resumed),
            }
            print(
                json.dumps(result | {"partial_count": len(list(directory.glob("*.partial")))}),
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
