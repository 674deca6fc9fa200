import copy
from functools import partial

import pytest
import torch
from monai.networks.nets import UNet
from torch import nn
from torch.nn import functional as F

from kaleido.inference.fast_path import FastPath, prepare_for_training
from kaleido.networks.any_size import any_size_logits
from kaleido.networks.blocks import ConvBlock
from kaleido.networks.can3d import CAN3D
from kaleido.networks.kan3d import KAN3D
from kaleido.networks.stacked import StackedKAN3D
from kaleido.training.losses import DiceCrossEntropyLoss

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SMALL = {"num_classes": 3, "widths": (8, 16), "dilations": (2,)}


def noisy_blobs(*size):
    field = F.interpolate(torch.randn(2, 1, 3, 3, 3), size, mode="trilinear")[:, 0]
    target = torch.bucketize(field, torch.tensor([-0.3, 0.3])).to(torch.uint8)
    return target[:, None] - 1.0 + 0.1 * torch.randn(2, 1, *size), target


def dice(labels, target):
    overlaps = [
        2 * ((labels == k) & (target == k)).sum() / ((labels == k).sum() + (target == k).sum()) for k in range(3)
    ]
    return torch.stack(overlaps)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("build", [CAN3D, partial(KAN3D, factor=2), StackedKAN3D, partial(StackedKAN3D, train_crops=2)])
def test_bfloat16_agrees_with_float32_on_a_trained_network(build, device):
    network, loss = build(**SMALL), DiceCrossEntropyLoss()
    optimiser = torch.optim.AdamW(network.parameters(), lr=2e-2)
    for _ in range(80):
        image, target = noisy_blobs(12, 12, 12)
        optimiser.zero_grad()
        loss(network(image), target[:, None]).backward()
        optimiser.step()
    image, target = noisy_blobs(21, 26, 31)
    labels = FastPath(network, device, "bf16-mixed").labels((image,)).cpu()
    expected = network.eval()(image).argmax(dim=1)
    assert dice(expected, target).min() > 0.9
    assert (labels == expected).float().mean() >= 0.999
    assert (dice(labels, target) - dice(expected, target)).abs().max() < 0.002


def test_folding_is_exact_and_leaves_the_original_alone():
    network, image = KAN3D(factor=2, **SMALL), torch.randn(1, 1, 9, 10, 11)
    for _ in range(5):
        network(3 * image + 1)  # moves the running statistics
    state = copy.deepcopy(network.state_dict())
    fast = FastPath(network, precision="32-true")
    assert all(module.training for module in network.modules())
    assert all(parameter.requires_grad for parameter in network.parameters())
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    assert not any(isinstance(module, nn.BatchNorm3d) for module in fast.network.modules())
    torch.testing.assert_close(fast.network(image), network.eval()(image))


def test_a_monai_network_gives_the_chosen_frames_at_any_size():
    network, image = UNet(3, 1, 3, channels=(2, 4, 4), strides=(2, 2)), torch.randn(1, 1, 5, 9, 11)
    expected = any_size_logits(network, (image,)).argmax(dim=1)[:, [4, 1]].to(torch.uint8)
    assert torch.equal(FastPath(network, precision="32-true").labels((image,), frames=[4, 1]), expected)


class CoilsAsClasses(nn.Module):
    def forward(self, kspace, mask):
        return (kspace * mask[:, None, :, :, None]).imag


def test_kspace_and_masks_keep_their_types():
    kspace, mask = torch.randn(1, 3, 4, 5, 6, dtype=torch.complex64), torch.rand(1, 4, 5) < 0.5
    expected = kspace.imag.argmax(dim=1) * mask[..., None]
    assert torch.equal(FastPath(CoilsAsClasses()).labels((kspace, mask)).long(), expected)


def test_preparing_for_training_keeps_the_state_and_the_optimisers_parameters():
    network = nn.ModuleList([KAN3D(**SMALL), ConvBlock(2, 3, 4)])
    state, parameters = copy.deepcopy(network.state_dict()), list(network.parameters())
    prepare_for_training(network, torch.device("cpu"))
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    assert all(old is new for old, new in zip(parameters, network.parameters(), strict=True))
    assert network[1].conv.weight.is_contiguous(memory_format=torch.channels_last)


def test_it_can_be_built_inside_a_validation_loop():
    network, image = KAN3D(**SMALL), torch.randn(1, 1, 9, 10, 11)
    expected = FastPath(network, precision="32-true").labels((image,))
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(FastPath(network, precision="32-true").labels((image,)), expected)
    network(image).sum().backward()


@pytest.mark.parametrize("training", [False, True])
def test_a_lone_float32_volume_gives_float64s_result_without_pytorchs_slow_kernels(training):
    network, image = CAN3D(**SMALL).train(training), torch.randn(1, 1, 9, 10, 11)
    exact = copy.deepcopy(network).double()
    prepare_for_training(network, torch.device("cpu"))
    with torch.profiler.profile() as profile:
        logits = network(image) if training else FastPath(network, precision="32-true").network(image)
    slow = {event.name for event in profile.events() if event.name.startswith("aten::slow_conv")}
    assert not slow - {"aten::slow_conv_transpose3d"}
    torch.testing.assert_close(logits, (expected := exact(image.double())).float(), rtol=0, atol=1e-4)
    if training:
        (logits.square().mean() + expected.square().mean()).backward()
        for ours, theirs in zip(network.parameters(), exact.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad.float(), rtol=0, atol=1e-4)
