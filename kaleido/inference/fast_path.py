"""A network rewritten, by exact transformations, into the form that its device runs fastest."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from kaleido.inference.precision import autocast, default_precision
from kaleido.networks.any_size import best_class, map_logits, preview
from kaleido.networks.blocks import NEGATIVE_SLOPE, ConvBlock, convolve, guard_thin_inputs
from kaleido.networks.foreign import release_heads
from kaleido.networks.protocols import Reduce


class FastPath:
    """Predicts labels with a frozen copy of a network.

    Args:
        network: A volume or k-space network. It is left as it is.
        device: By default, where the network is.
        precision: ``bf16-mixed``, ``16-mixed`` or ``32-true``. By default, the fastest on the device.
    """

    def __init__(
        self, network: nn.Module, device: torch.device | str | None = None, precision: str | None = None
    ) -> None:
        self.device = torch.device(device or next(network.parameters(), torch.empty(0)).device)
        self.precision = precision or default_precision(self.device)
        release_heads(network)
        self.network = copy.deepcopy(network).to(self.device).eval().requires_grad_(False)
        _fold_blocks(self.network)
        _use_channels_last(self.network)

    def labels(self, inputs: tuple[Tensor, ...], frames: Sequence[int] | None = None) -> Tensor:
        """The classes of ``(image,)`` or ``(kspace, mask)``, as uint8 ``(B, D, H, W)`` on the device.

        With ``frames``, only those positions along ``D`` are returned.
        """
        return self.map_logits(inputs, best_class, frames)[:, 0]

    def map_logits(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None = None) -> Tensor:
        """See ``PredictsInPieces``."""
        with torch.inference_mode(), autocast(self.device, self.precision):
            return map_logits(self.network, self._moved(inputs), reduce, frames)

    def preview(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """See ``Previews``."""
        with torch.inference_mode(), autocast(self.device, self.precision):
            return preview(self.network, self._moved(inputs))

    def _moved(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        moved = (tensor.to(self.device) for tensor in inputs)  # z-scores wait and travel as float16
        return tuple(tensor.float() if tensor.dtype == torch.float16 else tensor for tensor in moved)


def prepare_for_training(network: nn.Module, device: torch.device) -> None:
    """Lay out ``network``'s weights, in place, as training is fastest. Its state keeps its keys."""
    _use_channels_last(network)
    if device.type == "cpu":
        guard_thin_inputs(network)


def _use_channels_last(network: nn.Module) -> None:
    nn.utils.convert_conv2d_weight_memory_format(network, torch.channels_last)
    nn.utils.convert_conv3d_weight_memory_format(network, torch.channels_last_3d)


def _fold_blocks(network: nn.Module) -> None:
    for name, child in network.named_children():
        if isinstance(child, ConvBlock):
            setattr(network, name, _FoldedBlock(child))
        else:
            _fold_blocks(child)


class _FoldedBlock(nn.Module):
    """A ``ConvBlock`` with its normalisation moved into the weights."""

    def __init__(self, block: ConvBlock) -> None:
        super().__init__()
        self.conv = fuse_conv_bn_eval(block.conv, block.norm)

    def forward(self, features: Tensor) -> Tensor:
        return F.leaky_relu(convolve(self.conv, features), NEGATIVE_SLOPE, inplace=True)
