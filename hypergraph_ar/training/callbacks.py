"""Training progress on standard error."""

import time
from typing import Any

import lightning.pytorch as pl
from rich.console import Console
from rich.progress import Progress

REFRESH_INTERVAL_SECONDS = 0.2


class ProgressBar(pl.Callback):
    """One bar for the whole run in a terminal, and one line per epoch in a log."""

    def __init__(self) -> None:
        self.bar = Progress(console=Console(stderr=True), redirect_stdout=False, auto_refresh=False)
        self.task = self.bar.add_task("starting")
        self.refresh_time = 0.0

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        total = module.steps_per_epoch * module.config.epochs
        self.bar.reset(self.task, total=total, completed=trainer.global_step)
        if self.bar.console.is_terminal:
            self.bar.start()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        if self.bar.live.is_started and time.monotonic() >= self.refresh_time:
            self._update_bar(trainer, module)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not self.bar.live.is_started:
            self.bar.console.out(_format_status(trainer, module), highlight=False)
        elif trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs:
            self._update_bar(trainer, module)

    def _update_bar(self, trainer: pl.Trainer, module: Any) -> None:
        status = _format_status(trainer, module)
        self.bar.update(self.task, completed=trainer.global_step, description=status, refresh=True)
        self.refresh_time = time.monotonic() + REFRESH_INTERVAL_SECONDS

    def on_train_end(self, *_: Any) -> None:
        if self.bar.live.is_started:
            self.bar.stop()

    on_exception = on_train_end  # type: ignore[assignment]


def _format_status(trainer: pl.Trainer, module: Any) -> str:
    status = f"epoch {trainer.current_epoch + 1}/{trainer.max_epochs}"
    latest = module.history[-1] if module.history else {}
    if loss := sum(module.losses) / len(module.losses) if module.losses else latest.get("loss"):
        status += f", loss {loss:.3f}"
    if "validation_top1" in latest:
        status += f", validation top-1 {latest['validation_top1']:.1%}"
    return status
