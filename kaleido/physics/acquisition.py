"""Simulate an undersampled scan of magnitude images, and move or resample what was acquired."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.physics.coils import simulate_sensitivities
from kaleido.physics.fourier import centred, fft, phase_ramp, spatial_dims
from kaleido.physics.masks import EquispacedLines, MaskModel, NormalLines
from kaleido.physics.normalise import check_fit
from kaleido.physics.phase import PaperPhase, PhaseModel, SmoothPhase

MOST_CENTRE_LINES, MOST_NOISE, SCANNER_PHASE = 32, 0.25, 3.0
MOST_COILS = 8  # they are combined into one image before a network sees them, so more would only cost time


class Acquisition:
    """Magnitude image → phase → coils → centred FFT → noise → whole lines. The defaults are the DiSK paper's.

    Args:
        mask: Which lines are acquired. ``NormalLines`` by default.
        phase: The image's phase, the same in every frame. ``PaperPhase`` by default.
        coils: Receive coils. One coil is evenly sensitive.
        noise: The standard deviation of each coil's complex noise, over the image's root mean square.
    """

    def __init__(
        self, mask: MaskModel | None = None, phase: PhaseModel | None = None, coils: int = 1, noise: float = 0.0
    ) -> None:
        if coils < 1:
            raise UsageError(f"An acquisition needs 1 coil or more, not {coils}.")
        if not 0 <= noise < math.inf:
            raise UsageError(f"The noise is a share of the image's level and must be 0 or more, not {noise}.")
        self.mask = mask or NormalLines()
        self.phase = phase or PaperPhase()
        self.coils = coils
        self.noise = noise

    def __call__(
        self, image: Tensor, accelerations: Sequence[float], generator: torch.Generator, encoded_axes: int = 2
    ) -> tuple[Tensor, Tensor]:
        """Acquire real ``(B, T, H, W)`` images, each at its own acceleration, with draws from a CPU generator.

        With ``encoded_axes=3`` each sample is a volume, and ``T`` is its second phase-encode axis.

        Returns:
            Complex64 k-space ``(B, coils, T, H, W)``, zero where not acquired, and its bool mask ``(B, T, H)``.
        """
        check_encoded_axes(encoded_axes)
        if image.ndim != 4 or len(accelerations) != len(image):
            raise UsageError(
                "Give (batch, frame, line, readout) images and one acceleration for each, "
                f"not {tuple(image.shape)} and {len(accelerations)}."
            )
        kspace, mask = self.sample(image.float()[:, None], accelerations, generator, encoded_axes)
        return kspace, upload(mask, image.device)

    def sample(
        self, images: Tensor, accelerations: Sequence[float], generator: torch.Generator, encoded_axes: int = 2
    ) -> tuple[Tensor, Tensor]:
        """The same for ``(B, 1, T, H, W)``, or for complex coil images, which keep their own phase and coils.

        The mask stays on the CPU. Only the acquired lines are transformed along the readout, and get noise.
        """
        shape, device = (images.shape[-3], images.shape[-2]), images.device
        mask = torch.stack([self.mask(shape, rate, generator, encoded_axes) for rate in accelerations])
        field = 1 if images.is_complex() else self._field(images[:, 0], generator, encoded_axes)
        acquired = upload(mask.nonzero().T, device).unbind()
        kspace = fft(images, spatial_dims(encoded_axes)[:-1], times=field)
        lines = fft(kspace.movedim(1, 3)[acquired], (-1,))
        if self.noise:
            level = torch.linalg.vector_norm(images, dim=(1, 2, 3, 4)) / math.sqrt(images[0, 0].numel())
            noise = upload(torch.randn(lines.shape, dtype=torch.complex64, generator=generator), device)
            lines += noise * (self.noise * level)[acquired[0], None, None]
        kspace.zero_().movedim(1, 3)[acquired] = lines
        return kspace, mask

    def _field(self, image: Tensor, generator: torch.Generator, encoded_axes: int) -> Tensor:
        """What multiplies the image in each coil, ``(B, coils, T or 1, H, W)``."""
        batch, shape = len(image), image.shape[-encoded_axes:]
        phase = self.phase(batch, shape, generator, image.device)[:, None]
        field = torch.complex(phase.cos(), phase.sin())
        if self.coils > 1:
            field = field * simulate_sensitivities(batch, self.coils, shape, generator, image.device)
        return field if encoded_axes == 3 else field[:, :, None]


def as_a_scanner(lines: int, acceleration: float, generator: torch.Generator) -> Acquisition:
    """A random acquisition of a cine with so many ``lines``, as scanners make them.

    It has interleaved equispaced lines, up to two thirds of them in the centre, a strong phase, noise and 1 to 8 coils.
    """
    centre, noise, coils = torch.rand(3, generator=generator).tolist()
    mask = EquispacedLines(int(centre * min(MOST_CENTRE_LINES, 2 / 3 * lines / acceleration)))
    return Acquisition(mask, SmoothPhase(SCANNER_PHASE), round(MOST_COILS**coils), MOST_NOISE * noise**2)


def check_encoded_axes(encoded_axes: int) -> None:
    if encoded_axes not in (2, 3):
        raise UsageError(f"encoded_axes is 2 for cine slices or 3 for volumes, not {encoded_axes}.")


def shift(kspace: Tensor, offsets: Sequence[int], dims: Sequence[int]) -> Tensor:
    """The k-space of the image after ``torch.roll(image, offsets, dims)``. Exact on any mask."""
    sizes = [kspace.shape[dim] for dim in dims]
    turns = [-centred(size) * offset / size for size, offset in zip(sizes, offsets, strict=True)]
    return kspace * phase_ramp(kspace, turns, dims)


def resize(kspace: Tensor, mask: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Crop or zero-pad k-space to ``size`` = ``(H, W)``: the same field of view and intensity, in other pixels.

    The image's edges stay in place, as with ``interpolate(align_corners=False)``. Added lines count as not acquired.
    """
    check_fit(kspace, mask)
    padding: list[int] = []
    turns = []
    for old, new in zip(kspace.shape[-2:], size, strict=True):
        before = new // 2 - old // 2
        padding = [before, new - old - before, *padding]
        new_origin = (new // 2 + 0.5) / new - (old // 2 + 0.5) / old  # from the old one, in fields of view
        turns.append(centred(new) * new_origin)
    gain = math.sqrt(math.prod(size) / math.prod(kspace.shape[-2:]))
    kspace = functional.pad(kspace, padding)
    return kspace * (gain * phase_ramp(kspace, turns, (-2, -1))), functional.pad(mask, padding[2:])
