import pytest
import torch
from torch.nn import functional as F

from kaleido.data.resampling import resize_labels


@pytest.mark.parametrize("size", [(13, 23, 17), (5, 6, 7), (10, 23, 5), (10, 12, 31), (5, 6, 14), (1, 1, 1)])
def test_labels_follow_their_interpolated_masks(size):
    field = F.interpolate(torch.randn(2, 1, 3, 3, 3), (10, 12, 14), mode="trilinear")[:, 0]
    labels = torch.bucketize(field, torch.tensor([-0.4, 0.0, 0.1, 0.5]))
    cover = F.interpolate(F.one_hot(labels).movedim(-1, 1).double(), size, mode="trilinear")
    resized = resize_labels(labels.byte(), size).long()
    torch.testing.assert_close(cover.gather(1, resized[:, None])[:, 0], cover.amax(dim=1), rtol=0, atol=1e-5)


def test_a_tie_goes_to_the_lower_label_and_an_empty_map_stays_empty():
    assert resize_labels(torch.tensor([[[[7, 3, 3, 7]]]]), (1, 1, 2)).tolist() == [[[[3, 3]]]]
    assert not resize_labels(torch.zeros(1, 2, 2, 2, dtype=torch.uint8), (3, 3, 3)).any()


def test_probabilities_put_a_border_where_the_network_saw_it():
    inside = torch.tensor([1.0, 0.6, 0.0, 0.0]).view(1, 1, 1, 1, 4)  # a half is passed at 1 + 1/6, not at 1.5
    probabilities = torch.cat([1 - inside, inside], dim=1).half()
    labels = probabilities.argmax(dim=1).byte()
    assert resize_labels(labels, (1, 1, 48)).sum() == 12 * 2
    assert resize_labels(labels, (1, 1, 48), probabilities).sum() == 12 * (0.5 + 1 + 1 / 6)
