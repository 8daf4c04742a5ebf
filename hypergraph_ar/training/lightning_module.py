"""The steps and epochs of a training, as a Lightning module."""

import math
import signal
import time
from copy import deepcopy
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn

from hypergraph_ar.errors import DivergenceError
from hypergraph_ar.models.optimizers import compute_lr_factor
from hypergraph_ar.models.registry import get_model_spec
from hypergraph_ar.runs.recognizer import Recognizer
from hypergraph_ar.training.checkpoints import DeferredCheckpointIO
from hypergraph_ar.training.distributed import DistributedContext
from hypergraph_ar.training.inputs import TrainingInputs
from hypergraph_ar.training.objective import BatchTransform, Loss, compute_batch_loss
from hypergraph_ar.training.validation import compute_validation_metrics, find_best_epoch

_SIGNAL_EXCEPTIONS = {signal.SIGTERM: SIGTERMException, signal.SIGINT: KeyboardInterrupt}
#: The minimum time between checkpoints, except those of the first and the last epoch.
CHECKPOINT_INTERVAL_SECONDS = 10.0
#: The most steps whose losses stay on an accelerator before the host reads them.
READ_INTERVAL_STEPS = 200


class ClassificationModule(pl.LightningModule):
    """A training in which a step's randomness depends only on the seed and the step's number.

    That makes a resumed run end with the same weights as an uninterrupted one. Each batch is
    sharded across ranks, and all ranks get the same loss and gradient, so they stop together.

    Args:
        validation_inputs: Needed on rank 0, if ``config.validation`` is set.
    """

    def __init__(
        self,
        recognizer: Recognizer,
        loss: Loss,
        transform: BatchTransform | None,
        validation_inputs: TrainingInputs | None,
        steps_per_epoch: int,
        checkpoints: DeferredCheckpointIO,
    ) -> None:
        super().__init__()
        # The attribute name `recogniser` is the prefix of every checkpoint key.
        self.recogniser, self.config = recognizer, recognizer.context.config
        self.loss, self.transform, self.validation_inputs = loss, transform, validation_inputs
        self.steps_per_epoch, self.checkpoints = steps_per_epoch, checkpoints
        self.distributed = DistributedContext.get_current()
        self.compute_loss = (
            torch.compile(compute_batch_loss) if self.config.compile else compute_batch_loss
        )
        self.received_signals: dict[int, bool] = dict.fromkeys(_SIGNAL_EXCEPTIONS, False)
        self.history: list[dict[str, float]] = []
        self.best_weights: dict[str, Tensor] = {}
        self.checkpoint_time = -math.inf

    def configure_optimizers(self) -> Any:
        create_optimizer = get_model_spec(self.config.model).create_optimizer
        assert create_optimizer
        optimizer = create_optimizer(self.recogniser.model, self.config)
        for code in (self.loss, self.transform):
            if isinstance(code, nn.Module) and (weights := list(code.parameters())):
                optimizer.add_param_group({"params": weights, "weight_decay": 0})
        self.weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: compute_lr_factor(self.config, step, self.steps_per_epoch)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def on_train_start(self) -> None:
        is_distributed = self.distributed.world_size > 1
        # A read is free on a CPU, and Lightning synchronizes several ranks in every step anyway.
        is_read_free = self.device.type == "cpu" or is_distributed
        self.read_interval = 1 if is_read_free else READ_INTERVAL_STEPS
        # Lightning's handler broadcasts at once, which breaks a collective that is under way. It
        # puts the caller's handlers back when training ends.
        for signal_number in _SIGNAL_EXCEPTIONS if is_distributed else ():
            signal.signal(
                signal_number, lambda number, _: self.received_signals.update({number: True})
            )

    def on_train_epoch_start(self) -> None:
        self.start_time, self.losses = time.perf_counter(), list[float]()
        #: Of each step that the host has not read: its loss and gradient norm, and learning rate.
        self.pending_steps: list[tuple[Tensor, float]] = []

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        *tensors, weight = batch
        return *(values.to(device, non_blocking=True) for values in tensors), weight

    def training_step(self, batch: tuple[Any, ...], _: int) -> Tensor:
        seed_offset = self.global_step * self.distributed.world_size + self.distributed.rank
        torch.default_generator.manual_seed(self.config.seed * 1_000_003 + seed_offset + 1)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(torch.initial_seed())
        *tensors, weight = batch
        loss = weight * self.compute_loss(self.recogniser, self.loss, self.transform, *tensors)
        self.step_loss = loss.detach()
        return loss

    def on_before_optimizer_step(self, optimizer: Any) -> None:
        limit = self.config.max_gradient_norm or math.inf
        norm = nn.utils.clip_grad_norm_(self.weights, limit, foreach=True)
        values = torch.stack([self.step_loss.reshape(()), norm])
        self.pending_steps.append((values, optimizer.param_groups[0]["lr"]))
        if len(self.pending_steps) >= self.read_interval or self.trainer.is_last_batch:
            self._read_pending_steps()

    def _read_pending_steps(self) -> None:
        """Copy the pending steps' values to the host, check them and log them."""
        rows, learning_rates = zip(*self.pending_steps, strict=True)
        self.pending_steps.clear()
        signal_flags = rows[0].new_tensor(list(self.received_signals.values()))
        values = self.trainer.strategy.reduce(torch.stack([signal_flags, *rows]))
        signal_shares, *steps = values.tolist()
        for exception, share in zip(_SIGNAL_EXCEPTIONS.values(), signal_shares, strict=True):
            if share:
                raise exception
        for (loss, norm), learning_rate in zip(steps, learning_rates, strict=True):
            self._check_finite("loss", loss)
            self._check_finite("gradient", norm)
            self.losses.append(loss)
            if self.logger:
                step = self.current_epoch * self.steps_per_epoch + len(self.losses)
                metrics = {"train/loss": loss, "train/learning_rate": learning_rate}
                self.logger.log_metrics(metrics, step)

    def _check_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            path = self.checkpoints.path
            hint = f" The last good checkpoint is {path}." if path.exists() else ""
            raise DivergenceError(
                f"Training stopped: the {name} became {value} in epoch {self.current_epoch + 1}."
                f"{hint} Train into a new directory with a lower learning_rate, and check the "
                "data with `inspect`."
            )

    def check_finite_weights(self) -> None:
        """Raise ``DivergenceError`` if a parameter is not finite."""
        largest = nn.utils.get_total_norm(self.parameters(), math.inf)
        self._check_finite("largest weight", largest.item())

    def on_train_batch_end(self, *_: Any) -> None:
        # This precedes the callbacks' `on_train_epoch_end`, so they can read the epoch's metrics.
        if not self.trainer.is_last_batch:
            return
        loss, seconds = sum(self.losses) / len(self.losses), time.perf_counter() - self.start_time
        validation_metrics = self._validate_epoch() if self.config.validation else {}
        self.history.append({"loss": loss, "seconds": seconds} | validation_metrics)
        for name, value in ({"train_loss": loss} | validation_metrics).items():
            self.trainer.callback_metrics[name] = torch.tensor(value)
        if self.logger:
            metrics = {name.replace("_", "/"): value for name, value in validation_metrics.items()}
            self.logger.log_metrics({"train/epoch_loss": loss} | metrics, self.global_step)
        if self.config.early_stopping:
            epochs_since_best = len(self.history) - find_best_epoch(self.history)
            if not epochs_since_best:
                self.best_weights = deepcopy(self.recogniser.state_dict())
            self.trainer.should_stop |= epochs_since_best >= self.config.early_stopping

    def _validate_epoch(self) -> dict[str, float]:
        def compute_metrics() -> dict[str, float]:
            assert self.validation_inputs
            return compute_validation_metrics(self.recogniser, self.validation_inputs)

        metrics = self.distributed.run_on_rank_zero(compute_metrics)
        assert metrics
        self._check_finite("validation loss", metrics["validation_loss"])
        return metrics

    def on_train_epoch_end(self) -> None:
        if self.distributed.run_on_rank_zero(self._is_checkpoint_due):
            self.check_finite_weights()
            self.trainer.save_checkpoint(self.checkpoints.path, weights_only=False)
            self.distributed.run_on_rank_zero(self.checkpoints.write_checkpoint)
            self.checkpoint_time = time.monotonic()

    def on_train_end(self) -> None:
        self.check_finite_weights()

    def _is_checkpoint_due(self) -> bool:
        if self.trainer.should_stop:  # A resumed run must repeat the epoch that decided the stop.
            return False
        is_last_epoch = self.current_epoch + 1 == self.config.epochs
        elapsed = time.monotonic() - self.checkpoint_time
        return is_last_epoch or elapsed >= CHECKPOINT_INTERVAL_SECONDS

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(history=self.history, best_weights=self.best_weights)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history, self.best_weights = checkpoint["history"], checkpoint.get("best_weights", {})
