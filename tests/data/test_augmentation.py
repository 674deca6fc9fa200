import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from kaleido.core.batch import WHOLE, Windows
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.data.augmentation import Augmentation, RandomAugmentation, Warped

ONLY_MOTION = {"gamma": 0, "shading": 0, "noise": 0, "probability": 1}


def ball(shape, spacing, radius):
    axes = [(torch.arange(length) - (length - 1) / 2) * step for length, step in zip(shape, spacing, strict=True)]
    return (torch.stack(torch.meshgrid(*axes, indexing="ij")).norm(dim=0) < radius).byte()


def test_a_quarter_turn_moves_every_frame_and_leaves_unlabelled_ones_unlabelled():
    image, target = torch.rand(1, 3, 8, 8), torch.randint(4, (3, 8, 8), dtype=torch.uint8)
    target[1] = IGNORE
    turned, classes = Warped(image, target, np.array([[0.0, 1, 0], [-1, 0, 0]]))(WHOLE)
    assert torch.allclose(turned, image.rot90(1, (2, 3)), atol=1e-5)
    assert torch.equal(classes, target.rot90(1, (1, 2)))


def test_noise_has_at_most_the_stated_deviation_and_no_bias():
    image, target = torch.randn(1, 1, 15, 33, 31).expand(30, -1, -1, -1, -1), torch.zeros(30, 15, 33, 31).byte()
    noisy, _ = RandomAugmentation(gamma=0, shading=0, noise=0.2, probability=0)(
        image, target, (1, 1, 1), generator_for(0)
    )
    deviations, means = torch.std_mean((noisy - image).flatten(1), dim=1)
    assert 0.17 < deviations.max() < 0.22 and means.abs().max() < 0.005
    assert 8 < (deviations < 1e-4).sum() < 22


def test_rotation_is_rigid_in_millimetres():
    spacing = (2.0, 1.0, 1.0)
    target = ball((20, 90, 60), spacing, 14).expand(8, -1, -1, -1)
    augment = RandomAugmentation(rotation=90, zoom=0, shift=0, **ONLY_MOTION)
    _, turned = augment(target[:, None].float(), target, spacing, generator_for(0))
    assert (turned != target).sum() < 0.1 * target.sum()


def test_labels_move_with_the_image():
    target = ball((24, 24, 24), (1, 1, 1), 6).roll(4, 1).expand(4, -1, -1, -1)
    image, moved = RandomAugmentation(40, 0.2, 0.15, **ONLY_MOTION)(
        target[:, None].float(), target, (1, 1, 1), generator_for(0)
    )
    assert ((image[:, 0] > 0.5) != moved).sum() < 0.1 * target.sum() < (moved != target).sum()


def test_thick_slices_never_mix():
    target = torch.arange(6, dtype=torch.uint8).expand(2, 16, 16, 6)
    image, moved = RandomAugmentation(45, **ONLY_MOTION)(
        target[:, None].float(), target, (1.5, 1.5, 10), generator_for(0)
    )
    assert torch.equal(moved, target) and torch.allclose(image[:, 0], target.float(), atol=1e-4)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_the_default_never_mirrors(axis):
    halves = (torch.arange(12) >= 6).byte().view([12 if dim == axis else 1 for dim in range(4)]).expand(20, 12, 12, 12)
    _, moved = RandomAugmentation()(halves[:, None].float(), halves, (1, 1, 1), generator_for(0))
    assert not moved.select(axis, 0).any() and moved.select(axis, -1).all()


@pytest.mark.parametrize("seed", range(6))
def test_a_window_is_that_part_of_the_whole_augmented_sample(seed):
    image, target = torch.rand(1, 2, 8, 12, 16), torch.randint(4, (1, 8, 12, 16), dtype=torch.uint8)
    augment, window = RandomAugmentation(**ONLY_MOTION), (slice(1, None, 2), slice(2, None, 3), slice(3, None, 4))
    (whole,) = Augmentation.on_demand(augment, image, target, (1, 1, 1), generator_for(seed))
    (sample,) = augment.on_demand(image, target, (1, 1, 1), generator_for(seed))
    assert sample(window)[0].shape == (2, 4, 4, 4)
    for part in (window, (slice(4), slice(7, 12), slice(3, 9))):  # both with the same motion
        assert torch.allclose(sample(part)[0], whole(part)[0], atol=1e-4)
        assert torch.equal(sample(part)[1], whole(part)[1])


@pytest.mark.parametrize("plane", [(-3, -2), (-3, -1), (-2, -1)])
@pytest.mark.parametrize("steps", [(1, 1, 1), (2, 3, 1)])
def test_crops_read_together_are_those_of_scipys_warp(plane, steps):
    image, target = torch.rand(2, 20, 25, 30), torch.randint(4, (20, 25, 30), dtype=torch.uint8)
    motion, half = np.array([[0.83, -0.41, 0.13], [0.37, 1.09, -0.21]]), np.array(target.shape)[[*plane]] / 2
    points = np.indices(target.shape).astype(float)
    normalised = [(points[axis] + 0.5) / length - 1 for axis, length in zip(plane, half, strict=True)]
    for axis, (first, second, shift), length in zip(plane, motion, half, strict=True):
        points[axis] = (first * normalised[0] + second * normalised[1] + shift + 1) * length - 0.5
    expected = map_coordinates(image[1].numpy(), points, order=1, mode="nearest")
    expected_classes = map_coordinates(target.numpy(), points, order=0, mode="nearest")
    crops = Windows(torch.tensor([[0, 0, 0], [11, 9, 23], [4, 2, 12], [0, 9, 0]]), (5, 6, 7), steps)
    for crop, voxels, classes in zip(crops.slices(), *Warped(image, target, motion, plane).windows(crops), strict=True):
        np.testing.assert_allclose(voxels[1], expected[crop], atol=1e-4)
        assert (classes.numpy() == expected_classes[crop]).mean() > 0.99  # but for ties
