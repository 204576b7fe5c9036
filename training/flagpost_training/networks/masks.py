"""Pooling that ignores padding, so that a post's score does not depend on its batch."""

import torch
from torch import Tensor


def build_step_mask(sequences: Tensor, lengths: Tensor) -> Tensor:
    """Return a (batch, time, 1) mask: 1 at each word, 0 in the padding."""
    steps = torch.arange(sequences.shape[1], device=sequences.device)
    return (steps[None, :] < lengths[:, None]).to(sequences.dtype)[:, :, None]


def pool_last_step(states: Tensor, lengths: Tensor) -> Tensor:
    return states.gather(1, (lengths - 1)[:, None, None].expand(-1, 1, states.shape[2]))[:, 0]


def pool_maximum(states: Tensor, lengths: Tensor) -> Tensor:
    """No value of `states` may be below -1."""
    return ((states + 1) * build_step_mask(states, lengths)).amax(1) - 1


def reverse_steps(sequences: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each row's words. The padding stays at the end."""
    steps = torch.arange(sequences.shape[1], device=sequences.device)
    mirrored = (lengths[:, None] - 1 - steps).clamp(min=0)
    return sequences.gather(1, mirrored[:, :, None].expand(-1, -1, sequences.shape[2]))
