"""Time a training epoch of MSNet-MS against the same network built from spd_learn's layers.

Run ``python -m benchmarks.spd_speed``. All implementations start from the same weights, must return
the same logits, and are interleaved on the same generated batches with the published SGD. The peer
is timed with both of its orthonormality constraints, and the faster one is the reference.
"""

import math
import statistics
import sys
import time
import warnings
from collections.abc import Iterator
from typing import Annotated, Any

import geoopt
import torch
import typer
from spd_learn import modules as peer
from torch import Tensor, nn

import spd
from hypergraph_ar.cli.options import Json
from hypergraph_ar.cli.output import print_json, print_table

PRECISIONS = {"float32": torch.float32, "float64": torch.float64}


class PeerMSNet(nn.Module):
    """A copy of ``model`` made of spd_learn's BiMap, ReEig and LogEig.

    spd_learn has no SubSec or TrilCon, so those of ``spd`` are used, without input checks.

    Args:
        cayley: Use spd_learn's default Cayley parametrization, or else geoopt parameters.
    """

    def __init__(self, model: spd.MSNet, cayley: bool) -> None:
        super().__init__()

        def copy_block(source: Any) -> nn.Module:
            weight = source.weight.detach().clone()[None]
            bimap = peer.BiMap(*weight.shape[1:], parametrized=cayley, dtype=weight.dtype)
            manifold = source.weight.manifold
            bimap.weight = weight if cayley else geoopt.ManifoldParameter(weight, manifold)
            return nn.Sequential(bimap, peer.ReEig(model.reeig.threshold, dtype=weight.dtype))

        self.trunk = nn.Sequential(*map(copy_block, model.trunk))
        self.branches = nn.ModuleList(map(copy_block, model.branches))
        self.selections: list[Any] = list(model.selections)
        self.logeig = peer.LogEig(upper=False, flatten=False)
        self.trilcon = spd.TrilCon()
        classes, width = model.head.weight.shape
        self.head = nn.Linear(width, classes, dtype=model.head.weight.dtype)
        self.head.load_state_dict(model.head.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        x = self.trunk(x)
        features = [
            self.trilcon(self.logeig(subsec.select(branch(x))))
            for branch, subsec in zip(self.branches, self.selections, strict=True)
        ]
        return self.head(torch.cat(features, dim=-1))


def make_matrices(preset: spd.Preset, singular: bool, dtype: torch.dtype) -> Tensor:
    """Generate covariances of 50-frame random walks, with the published ridge or singular."""
    steps = torch.randn(preset.train_size, 50, preset.architecture.sizes[0], dtype=dtype)
    return spd.covariance(steps.cumsum(1) / 20, ridge=0.0 if singular else 1e-3)


def time_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, batches: list[tuple[Tensor, Tensor]]
) -> float:
    """Measure the seconds for forward, backward and update on every batch."""
    start = time.perf_counter()
    for x, labels in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    return time.perf_counter() - start


def measure_epochs(
    preset: spd.Preset, dtype: torch.dtype, singular: bool, steps: int
) -> dict[str, float]:
    """Measure each implementation's median seconds per epoch, over at least ``steps`` steps."""
    torch.manual_seed(0)
    x = make_matrices(preset, singular, dtype)
    labels = torch.randint(preset.num_classes, (len(x),))
    size = preset.recipe.batch_size
    batches = list(zip(x.split(size), labels.split(size), strict=True))
    msnet = spd.MSNet(preset.architecture, preset.num_classes, dtype=dtype)
    models = {"spd": msnet, "cayley": PeerMSNet(msnet, True), "geoopt": PeerMSNet(msnet, False)}
    tolerance = 1e-6 if dtype == torch.float64 else 5e-2
    for model in models.values():
        torch.testing.assert_close(model(x[:size]), msnet(x[:size]), atol=tolerance, rtol=0)
    optimizers = {
        name: torch.optim.SGD(model.parameters(), preset.recipe.lr)
        if name == "cayley"
        else spd.make_optimizer(model.parameters(), preset.recipe)
        for name, model in models.items()
    }
    for name, model in models.items():
        time_epoch(model, optimizers[name], batches[:3])  # Warm-up.
    rounds = [
        {name: time_epoch(model, optimizers[name], batches) for name, model in models.items()}
        for _ in range(math.ceil(steps / len(batches)))
    ]
    return {name: statistics.median(times[name] for times in rounds) for name in models}


def compare_precisions(name: str, singular: bool, steps: int) -> Iterator[dict[str, Any]]:
    """Yield one row per precision, then one with each implementation at its faster precision."""
    times = {
        precision: measure_epochs(spd.PRESETS[name], dtype, singular, steps)
        for precision, dtype in PRECISIONS.items()
    }
    times["best"] = {key: min(row[key] for row in times.values()) for key in times["float32"]}
    for precision, row in times.items():
        speedup = min(row["cayley"], row["geoopt"]) / row["spd"]
        yield {"shape": name, "precision": precision, **row, "speedup": speedup}


def main(
    threads: Annotated[int, typer.Option(min=1, help="Threads for every model.")] = 2,
    steps: Annotated[int, typer.Option(min=1, help="Timed steps, rounded up to epochs.")] = 60,
    singular: Annotated[bool, typer.Option(help="Make every input need ReEig.")] = False,
    as_json: Json = False,
) -> None:
    """Measure seconds per training epoch of MSNet-MS at the three published shapes."""
    torch.set_num_threads(threads)
    warnings.filterwarnings("ignore", "Eigenvalue clamping occurred")
    rows: list[dict[str, Any]] = []
    for name in spd.PRESETS:
        print(f"Timing the {name} shape.", file=sys.stderr)
        rows += compare_precisions(name, singular, steps)
    if as_json:
        print_json(rows)
        return
    header = ["shape", "precision", "spd", "spd_learn, Cayley", "spd_learn, geoopt", "speed-up"]
    cells = []
    for row in rows:
        seconds = (f"{row[name]:.3f} s" for name in ("spd", "cayley", "geoopt"))
        cells.append([row["shape"], row["precision"], *seconds, f"{row['speedup']:.2f}x"])
    print_table(header, cells)


if __name__ == "__main__":
    typer.run(main)
