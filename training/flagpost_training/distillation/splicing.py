"""Augmentations that cut and join padded rows of token ids."""

import torch
from torch import Tensor

from flagpost.text.windows import WINDOW_SIZE
from flagpost_training.tensors import DEVICE, PADDING, count_tokens, sample_with_replacement

type Slice = tuple[Tensor, Tensor | int, Tensor | int]
"""(token_ids, start, stop), with the bounds per row."""


def concatenate_slices(*slices: Slice) -> Tensor:
    """Join the slices row by row, and truncate each row to `WINDOW_SIZE`."""
    positions = torch.arange(WINDOW_SIZE, device=DEVICE)[None]
    result = torch.full_like(slices[0][0], PADDING)
    offset = torch.zeros(len(result), 1, dtype=torch.long, device=DEVICE)
    for token_ids, *bounds in slices:
        start, stop = (torch.as_tensor(bound, device=DEVICE).reshape(-1, 1) for bound in bounds)
        end = offset + (stop - start).clamp_min(0)
        source = token_ids.gather(1, (positions - offset + start).clamp(0, WINDOW_SIZE - 1))
        result, offset = torch.where((positions >= offset) & (positions < end), source, result), end
    return result


def _sample_index(token_ids: Tensor) -> Tensor:
    return (torch.rand(len(token_ids), device=DEVICE) * count_tokens(token_ids)).long()


def _sample_span_stop(token_ids: Tensor, start: Tensor) -> Tensor:
    span_lengths = torch.empty(len(token_ids), device=DEVICE).geometric_(0.55).long()
    return torch.minimum(start + span_lengths, count_tokens(token_ids))


def crop_span(first: Tensor, _: Tensor) -> Tensor:
    start, last = torch.stack([_sample_index(first), _sample_index(first)]).aminmax(dim=0)
    return concatenate_slices((first, start, _sample_span_stop(first, last)))


def replace_suffix(first: Tensor, second: Tensor) -> Tensor:
    return concatenate_slices(
        (first, 0, _sample_index(first)), (second, _sample_index(second), count_tokens(second))
    )


def replace_span(first: Tensor, second: Tensor) -> Tensor:
    """Replace a short span of `first` by one of `second`, or only insert that."""
    start, source_start = _sample_index(first), _sample_index(second)
    stop = torch.where(torch.rand(len(first), device=DEVICE) < 0.3, start, _sample_span_stop(first, start))
    source = (second, source_start, _sample_span_stop(second, source_start))
    return concatenate_slices((first, 0, start), source, (first, stop, count_tokens(first)))


def add_benign_context(token_ids: Tensor, context_ids: Tensor, context_weights: Tensor) -> Tensor:
    """Surround each row of `token_ids` with benign rows of `context_ids`, which preserves its labels."""
    row_count = len(token_ids)

    def sample_context() -> Tensor:
        """One post or, for a quarter of the rows, three posts."""
        first, *others = (context_ids[sample_with_replacement(context_weights, row_count)] for _ in range(3))
        is_long = torch.rand(row_count, device=DEVICE) < 0.25
        return concatenate_slices(
            (first, 0, count_tokens(first)), *((ids, 0, count_tokens(ids) * is_long) for ids in others)
        )

    prefix, suffix, lengths = sample_context(), sample_context(), count_tokens(token_ids)
    draw = torch.rand(row_count, device=DEVICE)
    prefix_stop, suffix_stop = count_tokens(prefix) * (draw < 0.45), count_tokens(suffix) * (draw > 0.25)
    # A fragment is only appended: as a prefix, it could negate or quote the post.
    suffix_start = _sample_index(suffix) * (torch.rand(row_count, device=DEVICE) < 0.3)
    prefix_start = (prefix_stop + lengths - WINDOW_SIZE).clamp_min(0)
    return concatenate_slices(
        (prefix, prefix_start, prefix_stop), (token_ids, 0, lengths), (suffix, suffix_start, suffix_stop)
    )
