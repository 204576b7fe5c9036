"""The training loop: seeded by its caller, resumable, and optionally bounded in time."""

import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from flagpost_training.step_cache import save_atomically

CHECKPOINT_INTERVAL_SECONDS = 120
_WARMUP_FRACTION = 0.05
_MAX_GRADIENT_NORM = 3.0


def show_progress[T](items: Iterable[T], title: str, **options: Any) -> Iterable[T]:
    """Draw a progress bar on a terminal, or write one line a minute to a log."""
    return tqdm(items, title, mininterval=0.1 if sys.stderr.isatty() else 60, maxinterval=60, **options)


def train_network[T](
    network: nn.Module,
    optimizers: Sequence[torch.optim.Optimizer],
    batches: Sequence[T],
    compute_loss: Callable[[T], Tensor],
    checkpoint_path: Path,
    max_seconds: float | None = None,
) -> None:
    """Take one step per batch, resuming from `checkpoint_path` if it exists.

    The learning rate warms up, then decays to 0 at the last batch or at `max_seconds`, whichever is first.
    Only the first optimizer's gradients are clipped.
    """

    def list_groups() -> list[dict[str, Any]]:
        return [group for optimizer in optimizers for group in optimizer.param_groups]

    peak_rates = [group["lr"] for group in list_groups()]
    clipped_parameters = [parameter for group in optimizers[0].param_groups for parameter in group["params"]]
    first_step, elapsed_seconds = 0, 0.0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, "cpu", weights_only=True)
        network.load_state_dict(checkpoint["network"])
        for optimizer, state in zip(optimizers, checkpoint["optimizers"], strict=True):
            optimizer.load_state_dict(state)
        torch.set_rng_state(checkpoint["rng_state"])
        first_step, elapsed_seconds = checkpoint["next_step"], checkpoint["elapsed_seconds"]

    network.train()
    checkpoint_time = time.monotonic()
    start_time = checkpoint_time - elapsed_seconds
    title = checkpoint_path.name.partition(".")[0]
    for step in show_progress(range(first_step, len(batches)), title, initial=first_step, total=len(batches)):
        elapsed_seconds = time.monotonic() - start_time
        progress = max((step + 0.5) / len(batches), elapsed_seconds / max_seconds if max_seconds else 0)
        if progress >= 1:
            break
        rate_scale = min(progress / _WARMUP_FRACTION, (1 - progress) / (1 - _WARMUP_FRACTION))
        for group, peak_rate in zip(list_groups(), peak_rates, strict=True):
            group["lr"] = peak_rate * rate_scale
        torch.autograd.backward(compute_loss(batches[step]))
        nn.utils.clip_grad_norm_(clipped_parameters, _MAX_GRADIENT_NORM, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        if time.monotonic() - checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS:
            checkpoint = {
                "network": network.state_dict(),
                "optimizers": [optimizer.state_dict() for optimizer in optimizers],
                "rng_state": torch.get_rng_state(),
                "next_step": step + 1,
                "elapsed_seconds": elapsed_seconds,
            }
            save_atomically(checkpoint, checkpoint_path)
            checkpoint_time = time.monotonic()
    network.eval()
