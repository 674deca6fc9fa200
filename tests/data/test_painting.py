import numpy as np
import pytest
import torch

from kaleido.core.batch import WHOLE, Windows
from kaleido.core.errors import DataError, UsageError
from kaleido.core.labels import LabelSet
from kaleido.data.cache import Cache
from kaleido.data.intensity import normalise_intensities
from kaleido.data.painting import Painter, Painting
from kaleido.data.tissues import Label, TissueMap, read_tissues
from kaleido.io.scans import ReadOptions

LABELS = {
    7: Label("bone", "bone"),
    300: Label("cartilage", "cartilage"),
    9: Label("meniscus", "meniscus"),
    4: Label("muscle"),
}
STILL = {"rotation": 0, "shape": 0, "disease": 0, "thick": 0}
SIZE, MM = (56, 56, 56), (1.0, 1.0, 1.0)


def joint():
    """A ball of 14 mm, with 3 mm of cartilage all over it, a meniscus around its equator and a muscle beside it."""
    x, y, z = np.ix_(*[np.arange(64) - 31.5] * 3)
    radius = np.sqrt(x**2 + y**2 + z**2)
    values = np.select([radius < 14, radius < 17, (radius < 22) & (abs(z) < 3)], [7, 300, 9])
    values[(abs(x) < 8) & (abs(y) < 8) & (z > 19) & (z < 25)] = 4
    return values.astype(np.uint16)


@pytest.fixture(scope="module")
def prepare(tmp_path_factory):
    cache = Cache(tmp_path_factory.mktemp("maps"), ReadOptions())
    label_set = LabelSet.numbered("bone", "cartilage", "meniscus")
    return lambda labels, values=None: TissueMap.of(
        joint() if values is None else values, MM, labels, label_set, 1, cache
    )


@pytest.fixture(scope="module")
def source(prepare):
    return prepare(LABELS)


def paint(source, seed, size=SIZE, **options):
    image, classes = Painting(source, size, MM, seed, Painter(**options))(WHOLE)
    return image[0], classes


def test_distances_are_those_of_the_ball(source):
    radii = torch.arange(4.5, 26)
    x, y, z = (torch.full_like(radii, at + 0.5) for at in source.centre)
    voxels = source.at([x, y, z - radii])
    for found, true in (voxels.to_bone, radii - 14), (voxels.to_cartilage, (radii - 15.5).abs() - 1.5):
        assert torch.equal(found.sign(), true.sign())
        assert (found - true).abs().max() <= 1.2 and (
            found - true
        ).abs().mean() < 0.8  # they are made at half resolution
    assert voxels.to_hull[0] < -8 and voxels.to_hull[-1] > 3


@pytest.fixture
def unpadded(monkeypatch):
    monkeypatch.setattr("kaleido.data.painting.BLANK_ENDS", (0, 0, 0))


def test_without_changes_the_classes_are_the_maps(source, unpadded):
    _, classes = paint(source, 0, **STILL)
    assert classes.flatten().bincount().tolist()[1:] == [int((joint() == value).sum()) for value in (7, 300, 9)]


def test_a_shaft_that_leaves_the_map_goes_on_and_the_rest_ends_in_air(prepare, unpadded):
    values = np.zeros((40, 40, 20), np.uint8)
    values[15:25, 15:25] = 7
    source = prepare({7: LABELS[7]}, values)
    assert paint(source, 0, **STILL)[1].sum(dim=(0, 1)).tolist() == [100] * 56
    far = source.at([torch.tensor([at]) for at in (source.centre[0] + 45, source.centre[1], 90.0)])
    assert far.to_hull.item() == pytest.approx(40, abs=5)


@pytest.mark.parametrize("seed", range(4))
def test_windows_show_the_same_scan_as_the_whole(source, seed):
    painting = Painting(source, SIZE, MM, seed, Painter(disease=1), mirror=True)
    image, classes = painting(WHOLE)
    crops = [(slice(a, a + 16), slice(b, b + 32), slice(12, 44)) for a, b in ((8, 20), (30, 4))]
    for windows in crops, [(slice(1, None, 2),) * 3]:
        for window, part, part_classes in zip(windows, *painting.windows(Windows.of(windows, SIZE)), strict=True):
            assert (part_classes != classes[window]).float().mean() < 1e-3
            assert np.corrcoef(part.flatten(), image[0][window].flatten())[0, 1] > 0.7  # their noise differs


def test_the_seed_alone_decides_the_image(source):
    first = paint(source, 1)[0]
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(first, paint(source, 1)[0])
    assert not torch.allclose(first, paint(source, 2)[0], atol=0.5)


def test_images_come_as_preprocessing_would_leave_them(source):
    for seed in range(4):
        image = paint(source, seed)[0]
        again = image[None, None].clone()
        normalise_intensities(again, magnitude=False)
        assert (again[0, 0] - image).abs().mean() < 0.5


def test_contrast_follows_the_tissues_only_if_they_are_known(prepare, source):
    def darker_menisci(source):
        painted = (paint(source, seed, (48, 48, 8), **STILL) for seed in range(40))
        return sum(image[classes == 3].median() < image[classes == 2].median() for image, classes in painted)

    assert darker_menisci(source) >= 33
    assert 12 <= darker_menisci(prepare({value: Label("other", x.structure) for value, x in LABELS.items()})) <= 28


def test_thick_slices_lose_detail_along_one_axis_of_any_three(source, unpadded):
    def roughness(seed, thick):
        image = paint(source, seed, (32, 32, 32), **STILL | {"thick": thick, "thickest_mm": 10})[0]
        return np.array([image.diff(2, axis).abs().mean() for axis in range(3)])

    thick, thin = (np.array([roughness(seed, share) for seed in range(12)]) for share in (1, 0))
    assert set(thick.argmin(axis=1)) == {0, 1, 2}
    assert np.median(thick.min(axis=1) / thick.max(axis=1)) < 0.4 < 0.6 < np.median(thin.min(axis=1) / thin.max(axis=1))


def test_some_images_end_in_a_blank_band_that_has_no_labels(source):
    painted = [paint(source, seed, (24, 24, 24), **STILL) for seed in range(30)]
    blank = [classes[..., -1] for image, classes in painted if image[..., -1].std() < 1e-6]
    assert 2 <= len(blank) <= 12 and not any(classes.any() for classes in blank)


def test_disease_wears_cartilage_and_pushes_the_meniscus_out(source, unpadded):
    def measured(seed, disease):
        classes = paint(source, seed, **STILL | {"disease": disease})[1]
        return int((classes == 2).sum()), float(((classes == 3).nonzero()[:, :2] - 27.5).norm(dim=1).mean())

    cartilage, reach = measured(0, 0)
    worn = np.array([measured(seed, 1) for seed in range(4)])
    assert (0.3 * cartilage < worn[:, 0]).all() and (worn[:, 0] < 0.95 * cartilage).all()
    assert (worn[:, 1] > reach + 0.4).all()


def test_fields_of_view_run_from_a_joint_to_more_than_the_map():
    heights = {Painter().field_of_view((128, 232, 216), seed)[2] for seed in range(200)}
    assert min(heights) * 0.6 < 38 and max(heights) * 0.6 > 160
    with pytest.raises(UsageError, match="from 0 to 1"):
        Painter(thick=50)


def test_a_tissue_file_as_a_spreadsheet_saves_it(tmp_path):
    path = tmp_path / "tissues.csv"
    path.write_bytes(
        "\ufeffMy atlas;;\r\nValue;Tissue;Structure;note\r\n\r\n7.0; Bone ;femur;x\r\n4;muscle\r\n".encode()
    )
    assert read_tissues(path) == {7: Label("bone", "femur"), 4: Label("muscle", None)}


@pytest.mark.parametrize(
    ("rows", "problem"),
    [
        ("1,bnoe,a", "Line 2 .* 'bnoe'.*bone"),
        ("x,bone,a", "value 'x'"),
        ("1,bone,a\n1,fat,a", "Line 3 .* second meaning"),
    ],
)
def test_a_wrong_row_is_named(tmp_path, rows, problem):
    (tmp_path / "tissues.csv").write_text(f"value,tissue,structure\n{rows}\n")
    with pytest.raises(DataError, match=problem):
        read_tissues(tmp_path / "tissues.csv")
