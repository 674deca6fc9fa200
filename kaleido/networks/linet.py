"""LI-Net (Schlemper et al., MICCAI 2018): predict a label autoencoder's latent code from a zero-filled frame."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kaleido.core.batch import Batch, at_frames
from kaleido.core.errors import UsageError
from kaleido.networks.blocks import ConvBlock, crop_to, doubled
from kaleido.networks.protocols import StepLoss
from kaleido.networks.unet2d import FrameImages, FrameNetwork, check_widths, two_blocks
from kaleido.networks.zero_filled import zero_filled_frames


class LINet(FrameNetwork):
    """Stage one trains an autoencoder of label maps. Stage two freezes it and trains an image encoder to its codes.

    Args:
        num_classes: The structures and the background.
        widths: The channels of each level of the encoders and the decoder. Each level halves the resolution.
        latent_channels: The code's channels. It keeps the coarsest level's grid, so that any image size fits.
        autoencoder_share: The share of the training that stage one gets.
        encoded_axes: Must be 2.
    """

    def __init__(
        self,
        num_classes: int = 4,
        widths: Sequence[int] = (24, 48, 96, 128),
        latent_channels: int = 8,
        autoencoder_share: float = 0.25,
        encoded_axes: int = 2,
    ) -> None:
        super().__init__(num_classes, encoded_axes)
        check_widths(widths)
        if latent_channels < 1:
            raise UsageError(f"latent_channels must be 1 or more, not {latent_channels}.")
        if not 0 < autoencoder_share < 1:
            raise UsageError(f"autoencoder_share must lie between 0 and 1, not {autoencoder_share}: both stages train.")
        self.widths = tuple(widths)
        self.latent_channels = latent_channels
        self.autoencoder_share = autoencoder_share
        self.label_encoder = _encoder(num_classes, widths, latent_channels)
        self.image_encoder = _encoder(1, widths, latent_channels)
        self.decoder = _decoder(latent_channels, widths, num_classes)

    def frame_images(self, kspace: Tensor, mask: Tensor) -> FrameImages:
        return zero_filled_frames(kspace, mask)

    def segment(self, images: Tensor) -> Tensor:
        return crop_to(self.decoder(self.image_encoder(images)), images.shape[2:])

    def training_loss(self, batch: Batch, loss: StepLoss, progress: float = 0.0) -> Tensor:
        """See ``ComputesLoss``. Stage two adds the codes' mean squared difference to ``loss``."""
        inputs, target = batch.inputs, batch.target
        first_stage = progress < self.autoencoder_share
        if self.training:
            for part in (self.label_encoder, self.decoder):
                part.train(first_stage).requires_grad_(first_stage)
            self.image_encoder.requires_grad_(not first_stage)

        labelled = batch.labelled_frames()
        classes = at_frames(target, labelled)[:, None]
        one_hot = classes == torch.arange(self.num_classes, device=classes.device)[:, None, None]
        true_code = self.label_encoder(one_hot.float())
        code = true_code if first_stage else self.image_encoder(self.images_at(inputs, labelled))
        logits = crop_to(self.decoder(code), classes.shape[2:])
        return loss(logits[:, :, None], classes) + F.mse_loss(code.float(), true_code.float())


def _encoder(in_channels: int, widths: Sequence[int], latent_channels: int) -> nn.Sequential:
    levels = [two_blocks(fine, coarse, 2) for fine, coarse in pairwise((in_channels, *widths))]
    # Tanh bounds the code, which gives its squared difference a known scale beside the segmentation loss.
    return nn.Sequential(*levels, nn.Conv2d(widths[-1], latent_channels, 1), nn.Tanh())


class _Doubled(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return doubled(features)


def _decoder(latent_channels: int, widths: Sequence[int], num_classes: int) -> nn.Sequential:
    layers: list[nn.Module] = [ConvBlock(2, latent_channels, widths[-1])]
    for coarse, fine in pairwise(reversed(widths)):
        layers += [_Doubled(), ConvBlock(2, coarse, fine)]
    return nn.Sequential(*layers, nn.Conv2d(widths[0], 4 * num_classes, 3, padding=1), nn.PixelShuffle(2))
