"""The U-Net, and what every frame network promises."""

import cmath
import inspect

import pytest
import torch

from kaleido.core.errors import DataError, UsageError
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.networks import unet2d
from kaleido.networks.linet import LINet
from kaleido.networks.synnet import SynNet
from kaleido.networks.unet2d import UNet2d
from kaleido.networks.viewshare import ViewShareNet
from kaleido.physics.acquisition import Acquisition
from kaleido.training.losses import DiceCrossEntropyLoss
from tests.networks.seen import labels_of, seen_by_loss


def scan(shape=(2, 6, 21, 18), coils=2, acceleration=3):
    return Acquisition(coils=coils)(torch.rand(shape), [acceleration] * shape[0], generator_for(0))


@pytest.fixture(params=[ViewShareNet, SynNet, LINet])
def network(request):
    network = request.param(num_classes=3, widths=(8, 12))
    for _ in range(20):  # with their initial statistics, the layers all but ignore the input
        network(*scan())
    return network.eval()


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [(1, 1), (16, 16), (13, 22)])
def test_the_unet_keeps_any_size(stride, size):
    assert UNet2d(2, 5, (4, 4, 4), stride)(torch.randn(1, 2, *size)).shape == (1, 5, *size)


@pytest.mark.parametrize(
    ("shape", "coils", "acceleration"), [((1, 1, 5, 7), 1, 1), ((2, 3, 32, 17), 3, 2), ((1, 9, 16, 16), 1, 64)]
)
def test_any_size_frame_count_coil_count_and_rate(network, shape, coils, acceleration):
    logits = network(*scan(shape, coils, acceleration))
    assert logits.shape == (shape[0], 3, *shape[1:])
    assert logits.isfinite().all()


@pytest.mark.parametrize("factor", [cmath.rect(1e-6, 2), cmath.rect(1e6, -1)])
def test_scale_global_phase_and_unacquired_values_change_nothing(network, factor):
    kspace, mask = scan()
    changed = torch.where(mask[:, None, :, :, None], kspace * factor, torch.nan)
    torch.testing.assert_close(network(changed, mask), network(kspace, mask), atol=1e-3, rtol=0)


def test_samples_are_independent_and_one_may_be_blank(network):
    kspace, mask = scan()
    kspace[1] = 0
    logits = network(kspace, mask)
    assert logits.isfinite().all()
    assert not torch.allclose(logits[0], logits[1], atol=1e-2)
    torch.testing.assert_close(logits[:1], network(kspace[:1], mask[:1]), atol=1e-4, rtol=0)


def test_labels_in_chunks_are_the_arg_max(network, monkeypatch):
    inputs = scan()
    expected = network(*inputs).argmax(1).byte()
    monkeypatch.setattr(unet2d, "CPU_PIXELS", 1600)
    assert torch.equal(labels_of(network, inputs), expected)
    assert torch.equal(labels_of(network, inputs, [5, 0, 2]), expected[:, [5, 0, 2]])


def test_training_computes_each_samples_own_labelled_frames(network):
    inputs, samples, frames = scan(), [0, 0, 1], [1, 4, 3]
    target = torch.full((2, 6, 21, 18), IGNORE, dtype=torch.uint8)
    target[samples, frames, 2:] = torch.randint(3, (3, 19, 18), dtype=torch.uint8)
    logits, classes = seen_by_loss(network, inputs, target, generator_for(0))
    torch.testing.assert_close(logits[:, :, 0], network(*inputs)[samples, :, frames], atol=1e-4, rtol=0)
    assert torch.equal(classes[:, 0], target[samples, frames])


def test_a_batch_without_labels_gives_a_finite_loss(network):
    target = torch.full((2, 6, 21, 18), IGNORE, dtype=torch.uint8)
    logits, classes = seen_by_loss(network, scan(), target, generator_for(0))
    assert DiceCrossEntropyLoss()(logits, classes[:, None]).isfinite()


def test_autocast_leaves_the_images_alone(network):
    inputs, chosen = scan(), torch.ones(2, 6, dtype=torch.bool).numpy()
    with torch.autocast("cpu", torch.bfloat16):
        images = network.images_at(inputs, chosen)
    assert torch.equal(images, network.images_at(inputs, chosen))


def test_the_attributes_rebuild_the_network(network):
    arguments = {name: getattr(network, name) for name in inspect.signature(type(network)).parameters}
    type(network)(**arguments).load_state_dict(network.state_dict())


def test_bad_input_is_refused(network):
    kspace, mask = scan()
    with pytest.raises(DataError, match="all zero"):
        network(0 * kspace, mask)
    with pytest.raises(DataError, match="does not fit"):
        network(kspace, mask[:, 1:])
    for arguments in ({"encoded_axes": 3}, {"num_classes": 1}, {"widths": ()}):
        with pytest.raises(UsageError, match=next(iter(arguments))):
            type(network)(**arguments)
