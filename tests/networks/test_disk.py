import inspect

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from kaleido.core.batch import Batch
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.networks import disk
from kaleido.networks.disk import DiSK, Lines
from kaleido.physics.fourier import fft
from kaleido.physics.normalise import normalise
from tests.benchmarks.plain_disk import PlainDiSK, in_plain_layout
from tests.networks.seen import labels_of

SMALL = {"width": 48, "depth": 2, "latents": 8}
SHAPE = (5, 9, 7)


def scrambled(network):
    """Move every weight off its initial value, so that biases matter and the output depends on the input."""
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network.double()


@pytest.fixture(params=[("samples", 2), ("samples", 3), ("lines", 2), ("lines", 3)], ids=str)
def network(request, seeded):
    tokens, encoded_axes = request.param
    return scrambled(DiSK(tokens=tokens, encoded_axes=encoded_axes, queries=40, coordinate_noise=0, **SMALL))


@pytest.fixture
def inputs(seeded):
    """Two cines with different numbers of lines."""
    mask = torch.rand(2, *SHAPE[:2]) < torch.tensor([0.7, 0.25])[:, None, None]
    return torch.randn(2, 1, *SHAPE, dtype=torch.complex128), mask


@pytest.fixture
def target(seeded):
    """Different labelled frames in each cine. A voxel's label tells where it is in its frame."""
    target = torch.arange(SHAPE[1] * SHAPE[2], dtype=torch.uint8).reshape(SHAPE[1:]).repeat(2, SHAPE[0], 1, 1)
    target[0, [0, 2, 4]] = target[1, :4] = target[1, 4, 0] = IGNORE
    return target


def test_the_default_has_the_published_parameter_count():
    assert sum(parameter.numel() for parameter in DiSK().parameters()) == 1_211_908


def test_keeps_its_arguments():
    for name, parameter in inspect.signature(DiSK).parameters.items():
        assert getattr(DiSK(), name) == parameter.default


def test_equals_plain_disk_in_values_and_gradients(inputs, monkeypatch):
    monkeypatch.setattr(disk, "CPU_CHUNK", 200)
    network, plain = scrambled(DiSK()), PlainDiSK().double()
    plain.load_state_dict(in_plain_layout(network.state_dict()))
    kspace, mask = inputs
    actual = network(kspace, mask)
    expected = torch.stack([plain(*cine) for cine in zip(normalise(kspace, mask)[:, 0].cdouble(), mask, strict=True)])
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-9)

    (actual.square().mean() + expected.square().mean()).backward()
    ours, theirs = ({name: weight.grad for name, weight in model.named_parameters()} for model in (network, plain))
    torch.testing.assert_close(in_plain_layout(ours), theirs, rtol=1e-9, atol=1e-9)


def test_token_order_does_not_matter(network, inputs, monkeypatch):
    expected, acquired = network(*inputs), Lines.acquired

    def shuffled(kspace, mask, most):
        *fields, shape = acquired(kspace, mask)
        order = torch.randperm(fields[0].shape[1])
        return Lines(*(field[:, order] for field in fields), shape)

    monkeypatch.setattr(Lines, "acquired", shuffled)
    torch.testing.assert_close(network(*inputs), expected)


def test_a_cine_padded_in_a_batch_equals_the_cine_alone(network, inputs):
    kspace, mask = inputs
    logits = network(kspace, mask)
    assert logits.shape == (2, 4, *SHAPE)
    torch.testing.assert_close(logits[1:], network(kspace[1:], mask[1:]))


@pytest.mark.parametrize("coils", [1, 3])
def test_reads_acquired_values_alone_at_any_scale_and_phase(network, inputs, coils):
    mask = inputs[1]
    kspace = torch.randn(2, coils, *SHAPE, dtype=torch.complex128)
    expected = network(kspace, mask)
    for factor in (1e-6j, -1e6, 0.6 + 0.8j):
        spoilt = torch.where(mask[:, None, :, :, None], kspace * factor, torch.nan)
        torch.testing.assert_close(network(spoilt, mask), expected, rtol=1e-4, atol=1e-4)
    assert (network(kspace.flip(-1), mask) - expected).abs().max() > 1e-3


@pytest.mark.parametrize("shape", [(1, 3, 2), (2, 70, 131)])
def test_any_size(network, shape):
    kspace = torch.randn(1, 1, *shape, dtype=torch.complex128)
    assert labels_of(network, (kspace, torch.ones(1, *shape[:2], dtype=torch.bool))).shape == (1, *shape)


def test_line_tokens_follow_a_shift_in_cyclic_time(inputs):
    network, (kspace, mask) = scrambled(DiSK(tokens="lines", **SMALL)), inputs
    torch.testing.assert_close(
        network(kspace.roll(2, 2), mask.roll(2, 1)), network(kspace, mask).roll(2, 2), rtol=0, atol=1e-4
    )


def test_labels_are_the_arg_max_of_the_frames_asked_for(network, inputs, monkeypatch):
    expected = network(*inputs).argmax(dim=1).byte()
    monkeypatch.setattr(disk, "CPU_CHUNK", 50)
    assert len(expected.unique()) > 1
    assert torch.equal(labels_of(network, inputs), expected)
    assert torch.equal(labels_of(network, inputs, frames=[3, 1]), expected[:, [3, 1]])


def test_training_on_all_queries_gives_each_labelled_voxel_once(network, inputs, target):
    network.queries = None
    logits, classes = network.sampled_logits(Batch.of(inputs, target, generator_for(0)))
    assert torch.equal(classes[classes != IGNORE], target[target != IGNORE])
    torch.testing.assert_close(
        logits.movedim(1, -1)[classes != IGNORE], network(*inputs).movedim(1, -1)[target != IGNORE]
    )


def test_sampled_queries_are_labelled_voxels_with_their_own_logits(network, inputs, target):
    logits, classes = network.sampled_logits(Batch.of(inputs, target, generator_for(0)))
    labelled_logits = network(*inputs).movedim(1, -1)[target != IGNORE]
    distance, nearest = (logits.movedim(1, -1).reshape(-1, 1, 4) - labelled_logits).norm(dim=-1).min(dim=1)
    assert distance.max() < 1e-9
    assert torch.equal(classes.flatten(), target[target != IGNORE][nearest])


def test_training_draws_from_its_generator_alone(network, inputs, target):
    network.coordinate_noise = 0.01
    first, again, other = (network.sampled_logits(Batch.of(inputs, target, generator_for(key)))[0] for key in (0, 0, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_unlabelled_cines_are_left_out(network, inputs, target):
    target[0] = IGNORE
    logits, classes = network.sampled_logits(Batch.of(inputs, target, generator_for(0)))
    assert len(logits) == 1
    assert IGNORE not in classes
    logits, classes = network.sampled_logits(Batch.of(inputs, torch.full_like(target, IGNORE), generator_for(0)))
    assert logits.isfinite().all() and (classes == IGNORE).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_close_and_reaches_every_weight(network, inputs, target, dtype):
    network, inputs = network.float(), (inputs[0].cfloat(), inputs[1])
    expected, _ = network.sampled_logits(Batch.of(inputs, target, generator_for(0)))
    with torch.autocast("cpu", dtype):
        logits, _ = network.sampled_logits(Batch.of(inputs, target, generator_for(0)))
    torch.testing.assert_close(logits.float(), expected, rtol=0, atol=0.03 * expected.abs().max().item())
    logits.float().square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize(
    "arguments", [{"tokens": "rows"}, {"queries": 0}, {"encoded_axes": 1}, {"width": 50}, {"depth": 0}], ids=str
)
def test_refuses_bad_arguments(arguments):
    with pytest.raises(UsageError):
        DiSK(**arguments)


@pytest.mark.parametrize("tokens", ["samples", "lines"])
def test_fits_one_cine(tokens):
    y, x = torch.meshgrid(torch.arange(20.0), torch.arange(20.0), indexing="ij")
    radius = torch.hypot(y - 10, x - 12) + torch.tensor([0.0, 1, 2, 1])[:, None, None]
    target = torch.where(radius < 4.5, 3, torch.where(radius < 7, 2, torch.hypot(y - 9, x - 5) < 4.5)).byte()[None]
    kspace = fft(torch.tensor([0.1, 0.8, 0.3, 1.0])[target.long()].cfloat(), (-2, -1))[:, None]
    inputs = (kspace, torch.rand(1, 4, 20) < 0.5)
    network, steps = DiSK(tokens=tokens, queries=512, **SMALL), 300
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        logits, classes = network.sampled_logits(Batch.of(inputs, target, generator_for(step)))
        optimiser.zero_grad()
        F.cross_entropy(logits, classes.long()).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    labels = labels_of(network, inputs)
    dice = [2 * ((labels == k) & (target == k)).sum() / ((labels == k).sum() + (target == k).sum()) for k in (1, 2, 3)]
    assert sum(dice) / 3 > 0.95


def test_a_large_float32_prediction_has_float64s_logits(network):
    kspace, mask = torch.randn(2, 1, 2, 40, 40, dtype=torch.complex128), torch.rand(2, 2, 40) < 0.5
    expected = network(kspace, mask).float()
    with torch.no_grad():
        logits = network.float().map_logits((kspace.cfloat(), mask), lambda logits: logits)
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-3)
