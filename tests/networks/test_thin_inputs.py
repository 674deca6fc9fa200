import pytest
import torch
from torch import nn

from kaleido.inference.fast_path import prepare_for_training
from kaleido.networks.blocks import ConvBlock


@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize(("size", "stride"), [((2, 7, 6), 1), ((5, 1, 6), 2), ((5, 7, 1), 2), ((1, 1), 2)])
def test_bfloat16_weight_gradients_match_float32_on_thin_inputs(size, stride, foreign):
    if foreign:
        layer = (nn.Conv3d if len(size) == 3 else nn.Conv2d)(32, 32, 3, stride, padding=1)
        prepare_for_training(layer, torch.device("cpu"))
    else:
        layer = ConvBlock(len(size), 32, 32, stride).conv
    features = torch.randn(8, 32, *size)
    (expected,) = torch.autograd.grad(layer(features).square().sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        output = layer(features)
    (gradient,) = torch.autograd.grad(output.square().sum(), layer.weight)
    assert output.dtype == torch.bfloat16
    assert (gradient - expected).abs().max() < 0.02 * expected.abs().max()
