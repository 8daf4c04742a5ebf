import subprocess
import sys

import numpy as np
import pytest

from tests.helpers.datasets import write_dataset

TRAIN = """
import sys
import hypergraph_ar as har
from benchmarks.speed.worker import get_resident_bytes

shape = {"orders": (1, 2, 3), "frames": 64, "block_size": 10, "block_stride": 5}
run = har.train(*sys.argv[1:], layout="ntu", epochs=2, batch_size=32, device="cpu", **shape)
print(run.metrics["train"]["clips"], get_resident_bytes())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_train_peak_memory_is_under_4_gb_at_ntu_shape(tmp_path):
    """The peak of a whole process, with its imports and the optimizer's state."""

    def write_two_people(path, _, random):
        np.save(path, random.normal(size=(2, 64, 25, 3)))

    data = write_dataset(tmp_path / "data", write_two_people, classes="ab", counts=(16, 1))
    command = [sys.executable, "-c", TRAIN, data, tmp_path / "run"]
    clips, peak = map(int, subprocess.check_output(command).split())
    print(f"The peak is {peak / 1e9:.2f} GB.")
    assert clips == 32 and peak < 4e9
