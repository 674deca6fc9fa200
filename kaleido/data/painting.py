"""MR images painted from label maps, each with an anatomy, a contrast and a scanner of its own."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from kaleido.core.batch import WindowedSample, Windows
from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.core.seeding import derive_seed, generator_for
from kaleido.data.augmentation import unit_noise
from kaleido.data.intensity import AIR_LEVEL
from kaleido.data.tissues import TISSUES, TissueMap, Voxels

# fmt: off
BRIGHTNESS = {  # fat suppressed, spin echo; fat suppressed, gradient echo such as DESS; bright fat
    "fat":       ((0.10, 0.50), (0.06, 0.35), (0.70, 1.00)),
    "bone":      ((0.06, 0.40), (0.02, 0.20), (0.55, 1.00)),
    "cartilage": ((0.40, 1.00), (0.55, 1.00), (0.12, 0.65)),
    "meniscus":  ((0.03, 0.30), (0.15, 0.55), (0.02, 0.30)),
    "ligament":  ((0.05, 0.45), (0.15, 0.60), (0.04, 0.40)),
    "tendon":    ((0.03, 0.20), (0.05, 0.40), (0.02, 0.15)),
    "muscle":    ((0.28, 0.65), (0.40, 0.85), (0.10, 0.55)),
    "blood":     ((0.20, 1.30), (0.40, 1.30), (0.05, 0.70)),
    "fluid":     ((0.80, 1.70), (0.30, 1.70), (0.05, 1.20)),
    "air":       ((0.00, 0.00), (0.00, 0.00), (0.00, 0.00)),
}
# fmt: on
SEQUENCE_SHARES = (0.32, 0.32, 0.26, 0.1)
"""Of those three kinds of sequence, and of contrast that is wholly random."""

GRAIN = {"fat": 0.4, "bone": 0.25, "cartilage": 0.15, "meniscus": 0.35, "ligament": 0.4, "tendon": 0.35, "other": 0.3}
"""The largest deviation of a tissue's texture, relative to its brightness."""

FIELDS = {  # the range of each random field's finest detail in mm, and how many times longer that may be along z
    **{f"warp {axis}": (40, 60, 1) for axis in range(3)},
    **{f"ripple {axis}": (11, 16, 1) for axis in range(3)},
    "shading": (60, 140, 1),
    "muscle": (14, 28, 4),
    "wear": (8, 20, 1),
    "pools": (6, 16, 1.5),
    "sheets": (5, 14, 4),
    "mottle": (3, 7, 2),
    "grain": (1, 2.5, 4),
}
WAVES = 8
THICK_PLANES = (0.5, 0.28, 0.22)  # sagittal, coronal and axial
BLANK_ENDS = (0.06, 0.12, 0.25)
"""For each axis, the share of the images that a scanner or a resampling has padded with zeros."""

FULL_SIZE_MM = 130.0
"""Smaller anatomy is shifted and warped by fewer millimetres."""


@dataclass(frozen=True)
class Painter:
    """How far painted images stray from their label maps.

    Args:
        rotation: Largest turn about each axis, in degrees.
        shape: Scales the changes of size and shape. At 0 there are none.
        disease: Share of the images with worn cartilage, and likewise with osteophytes, extruded menisci and lesions.
        thick: Share of the images that have thick slices, in any of the three planes.
        thickest_mm: The largest distance between those slices.
        cropped: Share of the steps with a field of view that cuts the anatomy, down to a quarter of its length.
    """

    rotation: float = 18.0
    shape: float = 1.0
    disease: float = 0.35
    thick: float = 0.5
    thickest_mm: float = 5.0
    cropped: float = 0.45

    def __post_init__(self) -> None:
        shares = (self.disease, self.thick, self.cropped, self.shape / 2, self.rotation / 180)
        if not (all(0 <= share <= 1 for share in shares) and 0 < self.thickest_mm <= 50):
            raise UsageError(
                "A Painter needs disease, thick and cropped from 0 to 1, a shape from 0 to 2, a rotation from 0 to 180 "
                f"and a thickest_mm above 0 and up to 50. This is {self}."
            )

    def field_of_view(self, typical: Sequence[int], seed: int) -> tuple[int, ...]:
        """A size in voxels. There are few of them, since a convolution is compiled for each."""
        rng = Random(seed)
        shares = [rng.choice((0.9, 0.9, LARGEST_VIEW))] * 3
        if rng.random() < self.cropped:
            shares = [0.9 if rng.random() < 0.7 else 0.6] * 3
            shares[rng.choice((0, 0, 1, 2, 2, 2))] = rng.choice((SMALLEST_VIEW, 0.55))
        return view_size(typical, shares)


SMALLEST_VIEW, LARGEST_VIEW = 0.27, 1.25


def view_size(typical: Sequence[int], shares: Sequence[float]) -> tuple[int, ...]:
    return tuple(8 * max(round(length * share / 8), 1) for length, share in zip(typical, shares, strict=True))


class Painting(WindowedSample):
    """One z-scored image of ``size`` voxels and its classes, on the map's device, from which nothing is read back.

    All of it follows from ``seed`` and a point's position. So its windows agree, and only they are painted.
    """

    def __init__(
        self,
        source: TissueMap,
        size: Sequence[int],
        spacing: Sequence[float],
        seed: int,
        painter: Painter,
        mirror: bool = False,
    ) -> None:
        self.source, self.size, self.spacing, self.seed = source, size, spacing, seed
        self.painter, self.mirror = painter, mirror
        self.device = source.records.device

        rng = self._stream("contrast")
        (self.sequence,) = rng.choices(range(len(SEQUENCE_SHARES)), SEQUENCE_SHARES)
        is_random = self.sequence == len(SEQUENCE_SHARES) - 1 or source.tissues[0] == "other"
        self.level = {x: rng.uniform(*(0.03, 1) if is_random else BRIGHTNESS[x][self.sequence]) for x in BRIGHTNESS}
        self.level["air"] = 0.0
        grain = {tissue: rng.triangular(0, GRAIN.get(tissue, 0.18), 0.06) for tissue in TISSUES}

        def brightness(tissue: str) -> float:
            spread = 0.3 if tissue in ("ligament", "tendon", "blood") else 0.08
            return self.level.get(tissue, rng.uniform(0.03, 1)) * rng.lognormvariate(0, spread)

        rows = [(brightness(x), grain[x], TISSUES.index(x)) for x in source.tissues]
        self._brightness, self._grain, tissues = upload(torch.tensor(rows).T.contiguous(), self.device)
        self._tissues, self._classes = tissues.byte(), upload(source.classes, self.device, torch.uint8)

        generator = generator_for(seed, "fields")
        scales = torch.tensor([_draw_scales(rng, *limits) for limits in FIELDS.values()])
        jitter, phases = torch.rand(2, len(FIELDS), 3, WAVES, generator=generator)
        frequencies = (torch.arange(WAVES) + jitter) * (math.pi / WAVES) / scales[..., None]
        self._waves = upload(torch.stack([frequencies, 2 * math.pi * phases]), self.device)
        weights = torch.randn(len(FIELDS), *[WAVES] * 3, generator=generator) * (2 / WAVES) ** 1.5
        self._weights = upload(weights, self.device)

    def windows(self, windows: Windows) -> tuple[Tensor, Tensor]:
        with torch.autocast(self.device.type, enabled=False):
            image, classes = self._scan(windows)
            gain, offset = self._z_score
            return image.mul_(gain).add_(offset)[:, None], classes

    @cached_property
    def _z_score(self) -> tuple[Tensor, Tensor]:
        """As ``normalise_intensities`` would find it, from a sample of the field of view, and a little off."""
        sample = tuple(slice(length // 24, None, max(length // 12, 1)) for length in self.size)
        image, _ = self._scan(Windows.of([sample], self.size))
        above = image - image.min()
        tissue = (above >= AIR_LEVEL * above.square().sum() / above.sum().clamp(min=1e-9)).float()
        mean = (image * tissue).sum() / tissue.sum()
        deviation = (((image - mean).square() * tissue).sum() / tissue.sum()).sqrt().clamp(min=1e-3)
        rng = self._stream("z-score")
        gain = rng.lognormvariate(0, 0.12) / deviation
        return gain, rng.gauss(0, 0.12) - mean * gain

    def _stream(self, name: str) -> Random:
        """The same numbers for every window. They are drawn on the CPU, so what an image lacks costs nothing."""
        return Random(derive_seed(self.seed, name))

    def _scan(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Magnitudes and classes ``(N, d, h, w)``: the tissues on the voxels' centres, as a scanner would see them."""
        rng, painter = self._stream("scanner"), self.painter
        (thick_axis,) = rng.choices(range(3), THICK_PLANES) if rng.random() < painter.thick else (None,)
        blur_mm = min(self.spacing) * rng.uniform(0.35, 1.3 if rng.random() < 0.3 else 0.7)
        starts = upload(windows.starts, self.device)
        positions, mixers, inner = [], [], []
        for axis, (count, step, length, mm) in enumerate(
            zip(windows.size, windows.steps, self.size, self.spacing, strict=True)
        ):
            gap = rng.uniform(min(1.3 * mm, painter.thickest_mm), painter.thickest_mm)
            first, width = gap * rng.random(), gap * rng.uniform(0.24, 0.36)
            margin = round(0.8 * gap / (mm * step)) if axis == thick_axis else 0
            steps = torch.arange(-margin, count + margin, device=self.device)
            positions.append((starts[:, axis, None] + step * steps - (length - 1) / 2) * mm)
            inner.append(slice(margin, margin + count))
            wanted = positions[-1][:, inner[-1]]
            if axis == thick_axis:  # each slice averages its thickness, and preprocessing interpolates between slices
                between = ((wanted - first) / gap).remainder(1)
                before, after = (_gaussian(wanted + (side - between) * gap, positions[-1], width) for side in (0, 1))
                mixers.append(before.lerp(after, between[..., None]))
            else:
                mixers.append(_gaussian(wanted, positions[-1], blur_mm))

        field = self._fields(positions)
        voxels = self._anatomy(positions, field)
        generator = generator_for(self.seed, repr(windows.slices() if windows.starts.is_cpu else windows.size))
        image = self._tissue_image(voxels, field, generator)
        image *= field("shading").mul_(rng.uniform(0, 0.35)).exp_()
        for axis, (position, length, mm) in enumerate(zip(positions, self.size, self.spacing, strict=True)):
            if rng.random() < 0.2:  # the signal fades where the coil or the slab ends
                fading = 1 - rng.uniform(0.3, 1) * (position / (length * mm / 2)).abs().clamp(max=1) ** rng.uniform(
                    3, 12
                )
                image *= _along(fading, axis)

        noise = math.exp(rng.uniform(math.log(0.006), math.log(0.09)))
        kept = math.prod(mixer[0].square().sum(dim=1).mean().sqrt() for mixer in mixers)
        image.addcmul_(unit_noise(image, generator), noise / torch.as_tensor(kept))
        image = (mixers[0] @ image.flatten(2)).unflatten(2, image.shape[2:])
        image = mixers[1][:, None] @ (image.flatten(1, 2) @ mixers[2].mT).unflatten(1, image.shape[1:3])
        # A magnitude has a floor of noise. The power is the scanner's own curve.
        image = image.square_().add_(noise**2).log_().mul_(rng.uniform(0.75, 1.3) / 2).exp_()
        classes = _looked_up(self._classes, voxels.label[:, *inner].long())
        for axis, (length, mm) in enumerate(zip(self.size, self.spacing, strict=True)):
            if rng.random() < BLANK_ENDS[axis]:  # a network that never saw one takes its edge for a joint
                low, high = (length * mm * (0.5 - max(rng.uniform(-0.03, 0.13), 0)) for _ in range(2))
                position = _along(positions[axis][:, inner[axis]], axis)
                scanned = (position > -low) & (position < high)
                image, classes = image * scanned, classes * scanned
        return image, classes

    def _fields(self, positions: Sequence[Tensor]) -> Callable[[str], Tensor]:
        """Gives each of the ``FIELDS`` by name, with a deviation near 1. They are sums of products of cosines."""
        frequencies, phases = self._waves[:, :, :, None, None]
        x, y, z = ((frequencies[:, n] * positions[n][..., None] + phases[:, n]).cos_() for n in range(3))
        rows = torch.einsum("fnyb,fnxbc->fnxyc", y, torch.einsum("fnxa,fabc->fnxbc", x, self._weights)).contiguous()
        names = list(FIELDS)

        def field(name: str) -> Tensor:
            own = rows[names.index(name)]
            return torch.bmm(own.flatten(1, 2), z[names.index(name)].mT).view(*own.shape[:3], -1)

        return field

    def _map_points(self, positions: Sequence[Tensor], field: Callable[[str], Tensor]) -> list[Tensor]:
        """Where in the map each point lies, in its voxels, after a shift, a bend, a turn, a stretch and two warps."""
        rng, source, shape = self._stream("pose"), self.source, self.painter.shape
        size = min(max(source.records.shape) * source.step_mm / FULL_SIZE_MM, 1)
        reach = 25 if rng.random() < 0.15 else 8
        x, y, z = (_along(position + rng.gauss(0, reach * size * shape), n) for n, position in enumerate(positions))
        if self.mirror and rng.random() < 0.5:
            x = -x
        side = (z / (20 * size)).tanh()  # the halves above and below the centre turn against each other
        flexion, varus = shape * rng.uniform(-0.1, 0.3), shape * rng.uniform(-0.06, 0.06)
        x, y, z = x + varus * side * z, y + flexion * side * z, z - flexion * side * y / 2

        turn = Rotation.from_rotvec([rng.triangular(-1, 1) * math.radians(self.painter.rotation) for _ in range(3)])
        stretch = np.exp(shape * (rng.uniform(-0.17, 0.17) + np.array([[rng.uniform(-0.1, 0.1)] for _ in range(3)])))
        warp, ripple = (shape * size * rng.uniform(0.3, 1) * mm / source.step_mm for mm in (3.0, 0.65))
        points = []
        for axis, (a, b, c) in enumerate((turn.as_matrix() * stretch / source.step_mm).tolist()):
            point = (b * y + c * z + source.centre[axis]).add(field(f"warp {axis}"), alpha=warp).add_(x, alpha=a)
            points.append(point.add_(field(f"ripple {axis}"), alpha=ripple))
        return points

    def _anatomy(self, positions: Sequence[Tensor], field: Callable[[str], Tensor]) -> Voxels:
        """The warped map, with the changes that a joint shows between people and in osteoarthritis."""
        rng, source, disease = self._stream("anatomy"), self.source, self.painter.disease
        points = self._map_points(positions, field)
        voxels = source.at(points)
        label, to_bone, to_cartilage = voxels.label, voxels.to_bone, voxels.to_cartilage

        if "meniscus" in source.tissues and rng.random() < disease:
            shrink = 1 - rng.uniform(0.03, 0.13)  # a point takes the meniscus that lay nearer the joint's axis
            inwards = [(points[axis] - source.centre[axis]) * shrink + source.centre[axis] for axis in (0, 1)]
            moved = source.labels_at([*inwards, points[2]])
            label = label * ~self._is(label, "meniscus")
            label = moved.where(self._is(moved, "meniscus") & (to_bone.minimum(to_cartilage) > 0), label)
        if not {"bone", "cartilage"} <= set(source.tissues):
            return voxels._replace(label=label)

        # Bone that grows into its cartilage thins it and narrows the joint. Bone that recedes leaves thicker cartilage.
        wear, shape = field("wear"), self.painter.shape
        growth = wear * (shape * rng.uniform(0, 0.35)) + shape * rng.uniform(-0.6, 0.5)
        if rng.random() < disease:
            growth += (wear - rng.uniform(0.3, 1.2)).clamp_(0, 1.2) * rng.uniform(1, 2.5) * (to_cartilage < 0)
        covered = to_cartilage + to_bone < 1
        label = label.where((to_bone > 0) | (to_bone < growth), voxels.nearest_cartilage * covered)
        if rng.random() < disease:  # outside cartilage, only its rim is near both it and bone
            spur = field("pools").mul_(rng.uniform(1, 2.5)).add_(rng.uniform(0.5, 3.5)).sub_(to_cartilage)
            growth = growth.maximum(spur.clamp_(max=5).where((to_cartilage > 0) & (label == 0), growth))
        label = voxels.nearest_bone.where((to_bone > 0) & (to_bone < growth), label)
        to_bone = to_bone - growth
        if rng.random() < disease:  # defects, from the surface down
            left = (wear + rng.uniform(1, 2.2)).mul_(rng.uniform(1.5, 3))
            label = label * ~((to_bone > left) & self._is(label, "cartilage"))
        return voxels._replace(label=label, to_bone=to_bone)

    def _is(self, label: Tensor, tissue: str) -> Tensor:
        return _looked_up(self._tissues, label.long()) == TISSUES.index(tissue)

    def _tissue_image(self, voxels: Voxels, field: Callable[[str], Tensor], generator: torch.Generator) -> Tensor:
        """Each label's brightness and texture, and all that scans show and no label does."""
        rng, level, index = self._stream("tissues"), self.level, voxels.label.long()
        uniform, to_bone, to_cartilage = rng.uniform, voxels.to_bone, voxels.to_cartilage
        image, grain, tissues = (_looked_up(x, index) for x in (self._brightness, self._grain, self._tissues))
        bone, cartilage, muscle, fat = (
            _equals(tissues, TISSUES.index(name)) for name in ("bone", "cartilage", "muscle", self.source.tissues[0])
        )
        free, pools, mottle, fine = _equals(voxels.label, 0), field("pools"), field("mottle"), field("grain")
        fat = free if self.source.tissues[0] == "other" else fat

        def cover(where: Tensor, depth: Tensor, brightness: float, opacity: float = 1.0) -> Tensor:
            """Paint over ``where``, as far as ``depth`` is above 0, and wholly from 1 on."""
            weight = depth.clamp_(0, opacity).mul_(where)
            image.lerp_(image.new_full((), brightness), weight)
            return weight

        bulk = field("muscle")
        skin_mm = field("warp 2").mul_(uniform(0, 7)).add_(uniform(5, 25)).clamp_(min=uniform(3, 6))
        depth = skin_mm.sub_(voxels.to_hull)
        if rng.random() < 0.25:  # the anatomy lies deep in the body
            depth += uniform(10, 80)
        if rng.random() < 0.3:  # fat suppression fails in places
            image.addcmul_(field("warp 0").clamp_(0, 1.5).mul_(fat + bone * uniform(0, 1)), image, value=uniform(0, 1))
        if rng.random() < 0.85:  # muscles that the map lacks
            room = (depth - uniform(3, 12)).minimum(to_bone - uniform(1, 6)).minimum(to_cartilage - uniform(4, 10))
            belly = bulk.add_(uniform(-0.8, 0.9)).mul_(8).minimum(room)
            added = cover(free, belly, level["muscle"] * uniform(0.85, 1.15))
            grain.lerp_(grain.new_full((), uniform(0, 0.18)), added)
            fat, muscle = fat - added, muscle + added
        sheets = field("sheets").add_(mottle, alpha=uniform(0, 0.25)).abs_()
        cover(muscle, 1 - sheets / uniform(0.02, 0.25), level["fat"])
        cover(fat, (1 - sheets / uniform(0.03, 0.3)).mul_(2), level[rng.choice(("tendon", "muscle"))], uniform(0, 1))
        if rng.random() < 0.7:
            cover(fat + muscle, (mottle + fine).sub_(uniform(2.6, 3.8)).mul_(3), level["blood"])

        if "cartilage" in self.source.tissues:
            if rng.random() < 0.6:  # synovium and capsule
                lining = (mottle * uniform(0, 1.5)).add_(pools, alpha=uniform(0, 3)).add_(uniform(0, 5)) - to_cartilage
                cover(fat, lining, level[rng.choice(("muscle", "muscle", "ligament", "tendon"))] * uniform(0.6, 1.3))
            effusion = uniform(1.5, 5) if rng.random() < 0.35 else uniform(0.3, 1.5)
            film = (pools * effusion).add_(uniform(-0.5, 1.5)).sub_(to_cartilage).mul_(2)
            grain *= 1 - 0.8 * cover(fat, film, level["fluid"])
            cover(cartilage, 1 - to_bone / uniform(0.8, 3), level["tendon"], uniform(0, 0.7))  # its deep layer
        if rng.random() < 0.35:  # cysts and bursae
            cover(fat, (-pools).sub_(uniform(1.4, 2.3)).mul_(5), level["fluid"])
        if rng.random() < 0.7:
            cover(voxels.seam, torch.ones_like(image), level[rng.choice(("tendon", "fluid", "fat"))], uniform(0, 0.7))

        if "bone" in self.source.tissues:
            if rng.random() < self.painter.disease:  # marrow lesions
                lesion = field("warp 1").lerp_(field("ripple 0"), uniform(0.2, 0.8)).sub_(uniform(0.5, 1.2))
                lesion.add_(mottle, alpha=0.1).add_(fine, alpha=0.1)
                cover(bone, lesion, level["fluid" if self.sequence < 2 else "muscle"], uniform(0.3, 1))
            if rng.random() < 0.4:  # the growth plate's scar, and vessels
                cover(bone, 1 - field("ripple 1").abs_() / uniform(0.05, 0.15), level["muscle"], uniform(0, 0.6))
            # The cortex is thin under cartilage, and thickens along the shaft.
            cortex = (to_cartilage - 15).clamp_(min=0).mul_(uniform(0, 0.1)).add_(uniform(0.5, 1.6)).add_(to_bone)
            cover(bone, cortex.mul_(2), uniform(0, 0.08), uniform(0.4, 1))

        fine.lerp_(unit_noise(fine, generator), uniform(0.1, 0.7))  # or its few waves would show as a weave
        image *= fine.mul_(uniform(0.5, 1.3)).add_(mottle, alpha=uniform(0.1, 0.5)).mul_(grain).exp_()
        cover(free, uniform(1.5, 3) - depth, uniform(0.1, 0.8), uniform(0, 1))  # skin
        cover(free, 1 - depth, 0.0)
        if rng.random() < 0.2:  # the other leg, or what wraps around
            cover(free, (-8 - depth).minimum(field("warp 1").sub_(0.5).mul_(10)), level[rng.choice(("fat", "muscle"))])
        return image


def _draw_scales(rng: Random, finest: float, coarsest: float, elongation: float) -> list[float]:
    scale = rng.uniform(finest, coarsest)
    return [scale, scale, scale * rng.uniform(1, elongation)]


def _along(values: Tensor, axis: int) -> Tensor:
    """``(N, n)`` as ``(N, d, h, w)`` that has its length on that axis."""
    return values.view(len(values), *(-1 if other == axis else 1 for other in range(3)))


def _gaussian(centres: Tensor, positions: Tensor, width: float) -> Tensor:
    """``(N, centres, positions)``, whose rows sum to 1."""
    exponents = ((centres[..., None] - positions[:, None]) / width).square_().mul_(-0.5)
    return exponents.sub_(exponents.amax(dim=2, keepdim=True)).clamp_(min=-20).softmax(dim=2)  # tinier weights are slow


def _looked_up(table: Tensor, index: Tensor) -> Tensor:
    return table.gather(0, index.reshape(-1)).view(index.shape)


def _equals(values: Tensor, wanted: int) -> Tensor:
    """As float32."""
    return (values == wanted).view(torch.uint8).float()
