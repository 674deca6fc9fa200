"""The volume networks against plain KAN3D: the same layers in eager PyTorch, all views at once, MONAI's Dice loss."""

from functools import partial

import torch
from einops import rearrange
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from kaleido.cli.process import reuse_freed_memory
from kaleido.inference.fast_path import FastPath
from kaleido.networks.kan3d import KAN3D
from kaleido.networks.stacked import StackedKAN3D
from kaleido.training.losses import DiceLoss
from tests.benchmarks.steps import fast_step

CLASSES = 11
KNEE = (160, 384, 384)
HALF_KNEE = (80, 192, 192)
HIPPOCAMPI = (3, 36, 50, 36)


def block(in_channels, out_channels, stride=1, dilation=1):
    convolution = nn.Conv3d(in_channels, out_channels, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels), nn.LeakyReLU(0.1))


class PlainKAN3D(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(block(1, 16), block(16, 16))
        self.middle = nn.Sequential(block(16, 32, stride=2), block(32, 32))
        self.coarse = nn.Sequential(block(32, 64, stride=2), *(block(64, 64, dilation=step) for step in (2, 4, 8, 1)))
        self.up = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2, bias=False) for width in (16, 32))
        self.merge = nn.ModuleList(block(width, width) for width in (16, 32))
        self.heads = nn.ModuleList(nn.Conv3d(width, CLASSES, 1) for width in (16, 32, 64))

    def forward(self, image):
        fine = self.fine(rearrange(image, "b c (d i) (h j) (w k) -> (b i j k) c d h w", i=4, j=4, k=4))
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.merge[1](self.up[1](coarse) + middle)
        fine = self.merge[0](self.up[0](middle) + fine)
        logits = self.heads[1](middle) + F.interpolate(self.heads[2](coarse), scale_factor=2)
        logits = self.heads[0](fine) + F.interpolate(logits, scale_factor=2)
        return rearrange(logits, "(b i j k) c d h w -> b c (d i) (h j) (w k)", i=4, j=4, k=4)


def plain_autocast(device):
    return torch.autocast(device.type, torch.float16, enabled=device.type == "cuda")


def training_case(device):
    """A whole knee on a GPU; an eighth of one on a CPU, where the baseline would not fit in memory."""
    size = KNEE if device.type == "cuda" else HALF_KNEE
    return torch.randn(1, 1, *size, device=device), torch.randint(CLASSES, (1, *size), dtype=torch.uint8, device=device)


def plain_predict(device):
    network, image = PlainKAN3D().to(device).eval(), torch.randn(1, 1, *KNEE, device=device)

    def predict():
        with torch.inference_mode(), plain_autocast(device):
            return network(image).argmax(dim=1)

    return predict


def plain_train(device):
    from monai.losses import DiceLoss as MonaiDiceLoss  # here, to keep it out of the other rows' memory

    network, loss = PlainKAN3D().to(device), MonaiDiceLoss(to_onehot_y=True, softmax=True)
    optimiser = torch.optim.AdamW(network.parameters())
    image, target = training_case(device)

    def step():
        optimiser.zero_grad()
        with plain_autocast(device):
            value = loss(network(image), target[:, None])
        value.backward()
        optimiser.step()

    return step


def stacked_for_knees(classes):
    """As its recipe builds it for a full-size knee."""
    return StackedKAN3D(classes, train_crops=16)


def fast_predict(device, build):
    reuse_freed_memory()  # as the kaleido command does
    return partial(FastPath(build(CLASSES), device).labels, (torch.randn(1, 1, *KNEE, device=device),))


def fast_train(device, build):
    image, target = training_case(device)
    return fast_step(build(CLASSES), DiceLoss(), torch.optim.AdamW, (image,), target)


def small_train(device):
    torch.set_num_threads(1)
    image, target = torch.randn(HIPPOCAMPI)[:, None], torch.randint(3, HIPPOCAMPI, dtype=torch.uint8)
    return fast_step(KAN3D(3, factor=2), DiceLoss(), torch.optim.AdamW, (image,), target)


def small_multiplications(device):
    """As many as that step has, in large unpadded convolutions, which come nearest to the machine's limit."""
    weight, features = (
        torch.randn(shape).contiguous(memory_format=torch.channels_last) for shape in ((64, 64, 3, 3), (8, 64, 62, 62))
    )
    counts = []
    for work in small_train(device), partial(F.conv2d, features, weight):
        with FlopCounterMode(display=False) as counter:
            work()
        counts.append(counter.get_total_flops())
    return lambda: all(F.conv2d(features, weight) is not None for _ in range(round(counts[0] / counts[1])))
