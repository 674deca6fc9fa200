"""The compact context aggregation network."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaleido.core.errors import UsageError
from kaleido.networks.blocks import ConvBlock, crop_to, doubled

WIDTHS = (16, 32, 64)
DILATIONS = (2, 4, 8, 1)


class Head(nn.Linear):
    """A 1×1×1 convolution whose output has each channel contiguous, which is what softmax and arg-max are fast on.

    Args:
        classes_last: Whether the outputs come in groups that each hold every class. Fine-tuning has to know.
    """

    def __init__(self, in_channels: int, out_channels: int, classes_last: bool = False) -> None:
        super().__init__(in_channels, out_channels)
        self.classes_last = classes_last

    def forward(self, features: Tensor) -> Tensor:
        voxels = features.movedim(1, -1).flatten(0, -2)  # no copy, when the features are channels-last
        output = torch.addmm(self.bias[:, None], self.weight, voxels.T)
        return output.view(-1, len(features), *features.shape[2:]).transpose(0, 1)


class CAN3D(nn.Module):
    """A shallow U-Net that gathers context with dilated convolutions, and sums a prediction from every level.

    Args:
        num_classes: The structures and the background.
        in_channels: The image's channels.
        widths: The channels at each level. Each level has half the resolution of the one before.
        dilations: One for each block of the coarsest level.
        dropout: The probability of dropping a feature between blocks, in training.
    """

    def __init__(
        self,
        num_classes: int = 11,
        in_channels: int = 1,
        widths: Sequence[int] = WIDTHS,
        dilations: Sequence[int] = DILATIONS,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if num_classes < 2:
            raise UsageError(f"num_classes counts the background too, so it must be at least 2, not {num_classes}.")
        if len(widths) < 2 or min(in_channels, *widths, *dilations) < 1:
            raise UsageError(
                f"Give two or more widths, and positive numbers throughout, not in_channels={in_channels}, "
                f"widths={widths} and dilations={dilations}."
            )
        if not 0 <= dropout < 1:
            raise UsageError(f"dropout must be at least 0 and below 1, not {dropout}.")
        self.num_classes = num_classes
        self.in_channels = in_channels
        self.widths = widths
        self.dilations = dilations
        self.dropout = dropout

        self.encoder = nn.ModuleList([self._level(in_channels, widths[0], stride=1, dilations=[1])])
        self.encoder.extend(self._level(fine, coarse, 2, [1]) for fine, coarse in pairwise(widths[:-1]))
        self.encoder.append(self._level(widths[-2], widths[-1], 2, dilations))
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose3d(coarse, fine, 2, 2, bias=False) for fine, coarse in pairwise(widths)
        )
        self.decoder = nn.ModuleList(ConvBlock(3, width, width) for width in widths[:-1])
        self.heads = nn.ModuleList(Head(width, num_classes) for width in widths)
        self.apply(_initialise)

    def _level(self, in_channels: int, width: int, stride: int, dilations: Sequence[int]) -> nn.Sequential:
        blocks = [
            ConvBlock(3, in_channels, width, stride),
            *(ConvBlock(3, width, width, 1, step) for step in dilations),
        ]
        return nn.Sequential(*(layer for block in blocks for layer in (block, nn.Dropout(self.dropout))))

    def forward(self, image: Tensor) -> Tensor:
        """Turn ``(B, in_channels, D, H, W)`` into logits ``(B, num_classes, D, H, W)``."""
        return self.features_and_logits(image)[1]

    def features_and_logits(self, image: Tensor, context: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The last block's features ``(B, widths[0], D, H, W)``, and the logits.

        ``context`` has ``widths[-1]`` channels on the coarsest grid, and is added after that level's first block.
        """
        check_volume(image, self.in_channels)
        skips, features = [], image
        *fine, last = self.encoder
        down, *coarsest = last.children()
        for level in fine:
            features = level(features)
            skips.append(features)
        features = down(features)
        if context is not None:
            features = features + crop_to(context, features.shape[2:])
        for layer in coarsest:
            features = layer(features)
        logits = self.heads[-1](features)
        for index in reversed(range(len(skips))):
            size = skips[-1].shape[2:]
            features = skips.pop() + crop_to(self.upsamplers[index](features), size)
            features = self.decoder[index](features)
            if skips:  # another block follows
                features = F.dropout(features, self.dropout, self.training)
            logits = self.heads[index](features) + crop_to(doubled(logits), size)
        return features, logits


def check_volume(image: Tensor, channels: int) -> None:
    """Refuse anything but ``(B, channels, D, H, W)``."""
    if image.ndim != 5:
        raise UsageError(f"The network takes (batch, channels, D, H, W), not {tuple(image.shape)}.")
    if image.shape[1] != channels:
        raise UsageError(f"The network takes {channels} channels, but the image has {image.shape[1]}. Set in_channels.")


def _initialise(layer: nn.Module) -> None:
    """Glorot-uniform weights, but the identity for dilated convolutions."""
    if isinstance(layer, nn.Conv3d) and max(layer.dilation) > 1:
        nn.init.dirac_(layer.weight)
    elif isinstance(layer, nn.Conv3d | nn.ConvTranspose3d | Head):
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
