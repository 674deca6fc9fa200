"""The convolution block and the padding that the networks share."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

NEGATIVE_SLOPE = 0.1
FALLBACK_ROWS = 20480
"""PyTorch spares oneDNN a float32 batch of one with no more rows than this, over all channels."""


class ConvBlock(nn.Module):
    """A convolution three voxels wide, BatchNorm and LeakyReLU. An axis of ``n`` becomes ``ceil(n / stride)``."""

    def __init__(
        self, dimensions: Literal[2, 3], in_channels: int, out_channels: int, stride: int = 1, dilation: int = 1
    ) -> None:
        super().__init__()
        convolution = nn.Conv2d if dimensions == 2 else nn.Conv3d
        self.conv = convolution(in_channels, out_channels, 3, stride, padding=dilation, dilation=dilation, bias=False)
        self.norm = nn.BatchNorm2d(out_channels) if dimensions == 2 else nn.BatchNorm3d(out_channels)
        guard_thin_inputs(self.conv)

    def forward(self, features: Tensor) -> Tensor:
        features, norm = convolve(self.conv, features), self.norm
        if features.numel() == features.shape[1]:  # a lone voxel has no variance of its own
            features = F.batch_norm(features, norm.running_mean, norm.running_var, norm.weight, norm.bias, eps=norm.eps)
        else:
            features = norm(features)
        return F.leaky_relu(features, NEGATIVE_SLOPE, inplace=True)


def suits_onednn(features: Tensor) -> bool:
    """Whether these are computed in float32 on a CPU, in a PyTorch that has oneDNN, and are not being exported."""
    in_float32 = features.is_cpu and features.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return in_float32 and torch.backends.mkldnn.is_available() and not torch.compiler.is_compiling()


def convolve(layer: nn.Conv2d | nn.Conv3d, features: Tensor) -> Tensor:
    """``layer(features)``, by oneDNN where PyTorch would take its own kernels, which are up to 30 times slower."""
    is_lone_volume = suits_onednn(features) and features.ndim == 5 and len(features) == 1
    output: Tensor
    if not (is_lone_volume and features.shape[:4].numel() <= FALLBACK_ROWS):
        output = layer(features)
    elif not (torch.is_grad_enabled() and features.requires_grad):
        arguments: Any = layer.weight, layer.bias, layer.padding, layer.stride, layer.dilation, layer.groups
        output = torch.mkldnn_convolution(features, *arguments)
    else:  # the backward pass chooses anew, and only oneDNN's own layout binds it
        output = layer(features.to_mkldnn()).to_dense().contiguous(memory_format=torch.channels_last_3d)
    return output


def doubled(features: Tensor) -> Tensor:
    """Each voxel twice along every spatial axis, in its own precision, which CUDA's autocast would raise to float32."""
    with torch.autocast("cuda", enabled=False) if features.is_cuda else nullcontext():
        return F.interpolate(features, scale_factor=2)


def pad_to_multiple(tensor: Tensor, multiples: Sequence[int], value: float = 0) -> Tensor:
    """Extend the end of each of the last ``len(multiples)`` axes with ``value``, until its multiple divides it."""
    missing = [-size % multiple for size, multiple in zip(tensor.shape[-len(multiples) :], multiples, strict=True)]
    if not any(missing):
        return tensor
    return F.pad(tensor, [side for count in reversed(missing) for side in (0, count)], value=value)


def crop_to(tensor: Tensor, sizes: Sequence[int]) -> Tensor:
    """Keep the start of each of the last ``len(sizes)`` axes, which undoes ``pad_to_multiple``."""
    excess = [length - size for length, size in zip(tensor.shape[-len(sizes) :], sizes, strict=True)]
    # A slice's gradient would lose the layout, and an exporter takes long over a slice's size.
    if torch.compiler.is_compiling() or (tensor.requires_grad and any(excess)):
        return F.pad(tensor, [side for count in reversed(excess) for side in (0, -count)])
    whole = [slice(None)] * (tensor.ndim - len(sizes))
    return tensor[(*whole, *(slice(size) for size in sizes))]


def guard_thin_inputs(network: nn.Module) -> None:
    """Make each convolution of ``network`` train in float32 on the inputs that are at risk."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d) and _redo_in_float32 not in layer._forward_hooks.values():
            layer.register_forward_hook(_redo_in_float32)


def _redo_in_float32(layer: nn.Conv2d | nn.Conv3d, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if not (output.requires_grad and output.is_cpu and torch.is_autocast_enabled("cpu")):
        return output
    if all(size >= kernel for size, kernel in zip(inputs[0].shape[2:], layer.kernel_size, strict=True)):
        return output
    with torch.autocast("cpu", enabled=False):
        return layer.forward(inputs[0].float()).to(output.dtype)
