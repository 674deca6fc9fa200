"""Training StackedKAN3D on crops teaches the same function that later predicts the whole volume."""

import pytest
import torch

from kaleido.core.batch import Batch, Windows
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.networks.stacked import StackedKAN3D, draw_crops, features_under
from kaleido.networks.views import from_views
from tests.networks.seen import Seen, seen_by_loss

NARROW = {"num_classes": 3, "widths": (4, 4), "context_widths": (4, 4)}
REACH = 20  # of the detail network, in voxels


def scrambled(**arguments):
    torch.manual_seed(0)
    network = StackedKAN3D(**NARROW, **arguments).eval()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def test_inside_a_crop_the_logits_and_the_target_are_those_of_the_whole_volume():
    network = scrambled(train_crops=3, crop_size=(48, 48, 6))
    image, target = torch.randn(2, 1, 88, 80, 6), torch.randint(3, (2, 88, 80, 6), dtype=torch.uint8)
    batch, drawn = Batch.of((image,), target, generator_for(1)), []
    batch.patches = lambda windows: drawn.append(windows) or Batch.patches(batch, windows)
    network.training_loss(batch, seen := Seen())
    (logits, classes), crops = seen[0], [crop for own in drawn[1] for crop in own.slices()]
    logits, classes = (
        from_views(views.unflatten(2, (8, -1)).transpose(1, 2).flatten(0, 1), 2) for views in (logits, classes[:, None])
    )
    whole, inside = network(image), (slice(None), slice(REACH, -REACH), slice(REACH, -REACH))
    assert len({(crop[0].start, crop[1].start) for crop in crops}) > 2
    for index, crop in enumerate(crops):
        torch.testing.assert_close(logits[index][inside], whole[index // 3][:, *crop][inside], atol=1e-4, rtol=1e-4)
        assert torch.equal(classes[index, 0], target[index // 3][crop])


def test_a_voxel_depends_on_anatomy_far_beyond_any_crop():
    network, image = scrambled(train_crops=1), torch.randn(1, 1, 8, 8, 160, dtype=torch.float64)
    changed = image.clone()
    changed[..., 120:] += 5
    assert not torch.equal(network.double()(image)[..., :16], network(changed)[..., :16])


def test_the_overview_is_scored_at_the_first_voxel_of_each_cell():
    network, target = scrambled(factor=(1, 2, 2), train_crops=1), torch.randint(3, (1, 9, 20, 17), dtype=torch.uint8)
    logits, classes = seen_by_loss(network, (torch.randn(1, 1, 9, 20, 17),), target, generator_for(), index=1)
    assert torch.equal(classes, target[:, ::4, ::8, ::8]) and logits.shape == (1, 3, 3, 3, 3)


def test_every_weight_learns_from_the_crops_alone():  # as under ZeroFilled, where DDP allows no unused weight
    network = scrambled(train_crops=2, crop_size=(8, 8, 8)).train()
    target = torch.randint(3, (1, 24, 24, 24), dtype=torch.uint8)
    seen_by_loss(network, (torch.randn(1, 1, 24, 24, 24),), target, generator_for())[0].square().mean().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())


def test_a_tiny_structure_is_in_as_many_crops_as_a_large_one():
    classes = torch.zeros(20, 20, 20, dtype=torch.uint8)
    classes[:8], classes[15, 3, 17], classes[12] = 1, 2, IGNORE
    crops = draw_crops(classes[None], (2, 4, 8), (40, 80, 160), (2, 4, 8), 2000, generator_for())[0].slices()
    under = torch.stack([classes[crop[0].start // 2, crop[1].start // 4, crop[2].start // 8] for crop in crops])
    assert (under.bincount() / 2000).tolist() == pytest.approx([0.25, 0.375, 0.375], abs=0.04)


@pytest.mark.parametrize("fill", [0, IGNORE])
def test_crops_share_one_shape_and_reach_both_ends(fill):
    classes, volume = torch.full((2, 6, 5), fill, dtype=torch.uint8), torch.empty(10, 45, 33)
    crops = draw_crops(classes[None], (8, 8, 8), volume.shape, (16, 20, 32), 50, generator_for())[0].slices()
    assert {volume[crop].shape for crop in crops} == {(10, 21, 33)}
    assert {crop[1].start for crop in crops} == {0, 8, 16, 24}


def test_the_features_under_a_crop_are_its_own_samples():
    features = torch.randn(2, 3, 4, 5, 6)
    crops = [Windows(torch.tensor([[0, 4 * row, 8] for row in rows]), (3, 8, 4)) for rows in ((0, 1), (2, 3))]
    expected = [features[row // 2, :, :2, row : row + 2, 2:3] for row in range(4)]
    assert torch.equal(features_under(features, (2, 4, 4), crops), torch.stack(expected))


@pytest.mark.parametrize("arguments", [{"train_crops": 0}, {"crop_size": (8, 8)}, {"crop_size": (0, 8, 8)}])
def test_bad_crops_are_named(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        StackedKAN3D(**arguments)
