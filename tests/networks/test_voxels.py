import torch

from kaleido.core.batch import labelled_frames
from kaleido.core.labels import IGNORE
from kaleido.core.seeding import generator_for
from kaleido.networks.disk import sample_labelled_frames, sample_labelled_voxels


def test_every_labelled_voxel_is_equally_likely_and_no_other_is_drawn():
    labelled = torch.rand(2, 3, 4, 5) < torch.tensor([0.0, 0.2, 0.9])[:, None, None]
    voxels = sample_labelled_voxels(torch.where(labelled, 1, IGNORE).byte(), 100_000, generator_for(0))
    for drawn, allowed in zip(voxels, labelled.flatten(1), strict=True):
        share = drawn.bincount(minlength=60) / len(drawn)
        torch.testing.assert_close(share, allowed / allowed.sum(), rtol=0.06, atol=0)


def test_frames_are_labelled_distinct_and_all_drawn_in_time():
    target = torch.full((3, 6, 2, 2), IGNORE, dtype=torch.uint8)
    target[0, [1, 2, 5]] = 0
    target[2, 3, 0, 0] = 1
    seen = set()
    for step in range(20):
        cines, frames = sample_labelled_frames(labelled_frames(target), 2, generator_for(step)).nonzero()
        assert cines.tolist() == [0, 0, 2]
        assert frames[0] != frames[1]
        seen |= set(zip(cines.tolist(), frames.tolist(), strict=True))
    assert seen == {(0, 1), (0, 2), (0, 5), (2, 3)}
