"""A 2D U-Net, and the base of the networks that segment a cine one frame at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaleido.core.batch import Batch, Frames, at_frames, padded_frames
from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.networks.blocks import ConvBlock, crop_to, doubled
from kaleido.networks.protocols import Reduce, StepLoss

CPU_PIXELS = 2**16
"""Pixels of one chunk of frames on a CPU, where activations should stay in the cache."""

GPU_PIXELS = 2**23

FrameImages = Callable[[Tensor], Tensor]
"""Takes frame numbers ``(B, F)`` to those frames' images ``(B, F, channels, H, W)``."""


class UNet2d(nn.Module):
    """``(N, in_channels, H, W)`` of any size to ``(N, out_channels, H, W)``.

    Args:
        widths: The channels of each level. A level has half the resolution of the one before.
        stride: The step of the first level, whose head then predicts ``stride²`` pixels at each position.
    """

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int], stride: int = 1) -> None:
        super().__init__()
        check_widths(widths)
        self.stride = stride
        self.down = nn.ModuleList([two_blocks(in_channels, widths[0], stride)])
        self.down.extend(two_blocks(fine, coarse, 2) for fine, coarse in pairwise(widths))
        levels = list(pairwise(reversed(widths)))
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in levels)
        self.up = nn.ModuleList(ConvBlock(2, fine, fine) for _, fine in levels)
        self.head = nn.Conv2d(widths[0], out_channels * stride**2, 1)

    def forward(self, images: Tensor) -> Tensor:
        features, skips = images, []
        for down in self.down:
            features = down(features)
            skips.append(features)
        return self.decode(skips, images.shape[2:])

    def decode(self, skips: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        """The output ``(N, out_channels, *size)``, from the features of each level on the way down."""
        features = skips[-1]
        for narrow, up, skip in zip(self.narrow, self.up, reversed(skips[:-1]), strict=True):
            features = up(skip + crop_to(doubled(narrow(features)), skip.shape[2:]))
        return crop_to(F.pixel_shuffle(self.head(features), self.stride), size)


def two_blocks(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    return nn.Sequential(ConvBlock(2, in_channels, out_channels, stride), ConvBlock(2, out_channels, out_channels))


def check_widths(widths: Sequence[int]) -> None:
    if not widths or min(widths) < 1:
        raise UsageError(f"widths needs a positive number of channels for each level, not {list(widths)}.")


class FrameNetwork(nn.Module, ABC):
    """A k-space network that makes an image of each frame and segments it in 2D, so only the frames in use cost time.

    It takes k-space ``(B, coils, T, H, W)`` and its mask ``(B, T, H)`` to logits ``(B, classes, T, H, W)``.
    """

    def __init__(self, num_classes: int, encoded_axes: int) -> None:
        super().__init__()
        if num_classes < 2:
            raise UsageError(f"num_classes counts the background too and must be 2 or more, not {num_classes}.")
        if encoded_axes != 2:
            raise UsageError(
                f"{type(self).__name__} segments cine slices and needs encoded_axes=2, not {encoded_axes}. "
                "For volumes, use DiSK or wrap a volume network in ZeroFilled."
            )
        self.num_classes = num_classes
        self.encoded_axes = encoded_axes

    @abstractmethod
    def frame_images(self, kspace: Tensor, mask: Tensor) -> FrameImages:
        """Do the work that all frames share, and return the function that makes some frames' images."""

    @abstractmethod
    def segment(self, images: Tensor) -> Tensor:
        """``(N, channels, H, W)`` to logits ``(N, classes, H, W)``."""

    def forward(self, kspace: Tensor, mask: Tensor) -> Tensor:
        return torch.cat(list(self._logits_in_chunks(kspace, mask, None)), dim=1).transpose(1, 2)

    def map_logits(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None = None) -> Tensor:
        """See ``PredictsInPieces``."""
        kspace, mask = inputs
        chunks = self._logits_in_chunks(kspace, mask, frames)
        return torch.cat([reduce(logits.transpose(1, 2)) for logits in chunks], dim=2)

    def training_loss(self, batch: Batch, loss: StepLoss, progress: float = 0.0) -> Tensor:
        """See ``ComputesLoss``. Each labelled frame is a sample ``(classes, 1, H, W)`` to the loss."""
        labelled = batch.labelled_frames()
        logits = self.segment(self.images_at(batch.inputs, labelled))
        return loss(logits[:, :, None], at_frames(batch.target, labelled)[:, None])

    def images_at(self, inputs: tuple[Tensor, ...], chosen: Frames) -> Tensor:
        """The images ``(N, channels, H, W)`` of the ``chosen`` frames."""
        frames, wanted = padded_frames(chosen)
        images = at_frames(self.frame_images(*inputs)(upload(frames, inputs[0].device)), wanted)
        return images.contiguous(memory_format=torch.channels_last)

    def _logits_in_chunks(self, kspace: Tensor, mask: Tensor, frames: Sequence[int] | None) -> Iterator[Tensor]:
        """Yield ``(B, F, classes, H, W)`` for a few frames at a time."""
        images_of = self.frame_images(kspace, mask)
        batch, _, count, height, width = kspace.shape
        wanted = torch.arange(count, device=kspace.device)
        if frames is not None:
            wanted = wanted[list(frames)]
        pixels = CPU_PIXELS if kspace.device.type == "cpu" else GPU_PIXELS
        # In training, BatchNorm has to see every frame at once.
        step = count if self.training else max(1, pixels // (batch * height * width))
        for chunk in wanted.split(step):
            images = images_of(chunk.expand(batch, -1)).flatten(0, 1)
            yield self.segment(images.contiguous(memory_format=torch.channels_last)).unflatten(0, (batch, -1))
