"""Bringing what the CPU has drawn to a GPU, without waiting for the work that is queued there."""

from typing import Any

import torch
from torch import Tensor

WEIGHT_UNIT = 2**32


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor, array or list on ``device``. A plain copy from the CPU would first wait for the GPU to be idle."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=device.type != "cpu")


def draw_by_weight(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """``(B, count)`` positions in the rows of ``(B, n)`` weights from 0 to 1, drawn with replacement, on their device.

    The sums are of integers, so that every device draws the same from the CPU's ``generator``.
    """
    ends = (weights * WEIGHT_UNIT).long().cumsum(dim=1)
    draws = upload(torch.randint(2**62, (len(weights), count), generator=generator), weights.device)
    return torch.searchsorted(ends, draws % ends[:, -1:], right=True)
