"""DiSK: a Perceiver that segments straight from undersampled k-space."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from kaleido.core.batch import Batch, Frames, padded_frames
from kaleido.core.devices import upload
from kaleido.core.errors import UsageError
from kaleido.core.labels import IGNORE
from kaleido.networks.attention import Layer, LayerNorm, PostNormBlock, PreNormBlock
from kaleido.networks.protocols import Reduce, StepLoss
from kaleido.physics.acquisition import check_encoded_axes
from kaleido.physics.coils import combine_coils
from kaleido.physics.fourier import centred, ifft
from kaleido.physics.normalise import normalise

SAMPLE_TOKEN_WIDTH = 32
"""A sample's 27 numbers, padded to a width that the fused attention kernels accept."""

LINE_OCTAVES = 6
PROFILE_LENGTH = 64
WAVE_SIZE = 16
WAVE_GAIN = 10.0
"""Lets the wave lead a token at the start of training: it is the part in which lines add up to a shape."""


def positional_encoding(values: Tensor, octaves: int = 4) -> Tensor:
    """Follow each of ``(..., n)`` values with its sines and cosines at π, 2π, 4π...: ``(..., n (1 + 2 octaves))``."""
    angles = values[..., None] * (math.pi * 2.0 ** torch.arange(octaves, device=values.device, dtype=values.dtype))
    return torch.cat([values[..., None], angles.sin(), angles.cos()], dim=-1).flatten(-2)


def pad_to(features: Tensor, width: int) -> Tensor:
    return F.pad(features, (0, width - features.shape[-1]))


class Lines(NamedTuple):
    """The acquired lines of a batch, padded to one count ``N``.

    Attributes:
        samples: Complex ``(B, N, W)``.
        frame: ``(B, N)`` positions along ``T``.
        line: ``(B, N)`` positions along ``H``.
        present: ``(B, N)`` bool, false for padding.
        shape: ``(T, H, W)``.
    """

    samples: Tensor
    frame: Tensor
    line: Tensor
    present: Tensor
    shape: tuple[int, int, int]

    @classmethod
    def acquired(cls, kspace: Tensor, mask: Tensor, most: int | None = None) -> "Lines":
        """Gather the lines of ``(B, T, H, W)`` that a ``(B, T, H)`` mask keeps. ``most`` is ``N``, if it is known."""
        _, frames, height, width = kspace.shape
        mask = mask.flatten(1)
        order = mask.argsort(dim=1, descending=True, stable=True)[:, : most or int(mask.sum(dim=1).max())]
        samples = kspace.flatten(1, 2)[torch.arange(len(mask), device=mask.device)[:, None], order]
        return cls(samples, order // height, order % height, mask.gather(1, order), (frames, height, width))

    def of(self, cines: Tensor) -> "Lines":
        """The rows ``cines`` of the batch."""
        return Lines(self.samples[cines], self.frame[cines], self.line[cines], self.present[cines], self.shape)

    def nearest_to(self, cines: Tensor, frames: Tensor) -> "Lines":
        """For each pair of cine and frame, the acquisition of each line that is nearest in cyclic time.

        The result has ``H`` lines a row, and counts time from the row's frame.
        """
        period, height, _ = self.shape
        count = self.line.shape[1]
        time = (self.frame[cines] - frames[:, None]) % period
        rank = torch.minimum(2 * time, 2 * (period - time) - 1)  # of two equally near, the earlier wins
        never = 2 * period * count
        keys = torch.where(self.present[cines], rank * count + torch.arange(count, device=time.device), never)
        best = keys.new_full((len(cines), height), never).scatter_reduce(1, self.line[cines], keys, "amin")
        chosen = cines[:, None], best % count
        return Lines(self.samples[chosen], time.gather(1, chosen[1]), self.line[chosen], best < never, self.shape)


class SampleTokens(nn.Module):
    """The published tokens: each sample's encoded coordinates plus its encoded value. Nothing is learnt."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, lines: Lines) -> tuple[Tensor, Tensor]:
        """Tokens ``(B, N W, 32)``, whose zero padding up to the network's width is left out, and which are present."""
        return self.features(lines), lines.present.repeat_interleave(lines.shape[2], dim=1)

    def features(self, lines: Lines) -> Tensor:
        values = torch.view_as_real(lines.samples)
        frames, height, width = lines.shape
        position = torch.stack([lines.frame.to(values) / frames, lines.line.to(values) / height], dim=-1)
        tokens = pad_to(positional_encoding(values), SAMPLE_TOKEN_WIDTH)
        tokens[..., :18] += positional_encoding(position)[:, :, None]
        tokens[..., 18:27] += positional_encoding(
            torch.arange(width, dtype=values.dtype, device=values.device)[:, None] / width
        )
        return tokens.flatten(1, 2)

    def embed(self, features: Tensor) -> Tensor:
        return features

    def queries(self, coordinates: Tensor) -> Tensor:
        """Encode ``(B, n, 3)`` coordinates in [0, 1) as ``(B, n, width)``."""
        return pad_to(positional_encoding(coordinates), self.width)


class LineTokens(nn.Module):
    """One token for each line: its profile along the readout, the wave that it adds to the image, and its position.

    Frequencies count cycles across the field of view, so that one set of weights serves every matrix size.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        encoded = 1 + 2 * LINE_OCTAVES
        self.profile = nn.Linear(2 * PROFILE_LENGTH, width)
        self.wave = nn.Linear(WAVE_SIZE**2, width)
        self.position = nn.Linear(2 * encoded, width)
        self.query = nn.Linear(3 * encoded, width)

    def forward(self, lines: Lines) -> tuple[Tensor, Tensor]:
        """Tokens ``(B, N, width)``, and which are present."""
        return self.embed(self.features(lines)), lines.present

    def features(self, lines: Lines) -> Tensor:
        """Each line's profile, wave and position, side by side: real numbers, in which nothing is learnt."""
        frames, height, _ = lines.shape
        frequency = (lines.line - height // 2).to(lines.samples.real)
        time = (2 * lines.frame.to(frequency) / frames + 1) % 2 - 1  # in [-1, 1), where the sines are cyclic
        position = positional_encoding(torch.stack([time, frequency / PROFILE_LENGTH], dim=-1), LINE_OCTAVES)
        profile = torch.view_as_real(_compress(ifft(_central(lines.samples, PROFILE_LENGTH), (-1,)))).flatten(-2)
        return torch.cat([profile, WAVE_GAIN * _waves(lines.samples, frequency), position], dim=-1)

    def embed(self, features: Tensor) -> Tensor:
        profile, waves, position = features.split([x.in_features for x in (self.profile, self.wave, self.position)], -1)
        tokens: Tensor = self.profile(profile) + self.wave(waves) + self.position(position)
        return tokens

    def queries(self, coordinates: Tensor) -> Tensor:
        """Encode ``(B, n, 3)`` coordinates in [0, 1) as ``(B, n, width)``."""
        queries: Tensor = self.query(positional_encoding(coordinates, LINE_OCTAVES))
        return queries


def _waves(samples: Tensor, frequency: Tensor) -> Tensor:
    """The real part of what each line adds to a coarse image, flattened. Lines too fine for that image add nothing."""
    along = ifft(_compress(_central(samples, WAVE_SIZE)), (-1,))
    angle = (
        2 * math.pi * frequency[..., None] * upload(centred(WAVE_SIZE) / WAVE_SIZE, frequency.device, frequency.dtype)
    )
    across = torch.complex(angle.cos(), angle.sin()) * (frequency.abs() < WAVE_SIZE / 2)[..., None]
    return (across[..., :, None] * along[..., None, :]).real.flatten(-2)


def _central(samples: Tensor, length: int) -> Tensor:
    """Crop or zero-pad the readout to its ``length`` lowest frequencies."""
    before = length // 2 - samples.shape[-1] // 2
    return F.pad(samples, (before, length - samples.shape[-1] - before))


def _compress(values: Tensor) -> Tensor:
    """Take the square root of the magnitude, and keep the phase."""
    return values * (values.abs() + 1e-6).rsqrt()


LINE_TOKEN_HEADS = 4
FRAMES_PER_STEP = 2
"""How many of a cine's labelled frames share its sampled queries, where each frame costs a pass of the encoder."""

CPU_CHUNK, GPU_CHUNK = 4096, 2**19
"""Queries decoded at once: few enough to stay in a CPU's cache, or enough to fill a GPU."""


class DiSK(nn.Module):
    """Learnt latents gather the acquired k-space, and each voxel's coordinates query them for its class.

    The defaults are the published layers.

    Args:
        num_classes: The structures and the background.
        tokens: A token for each acquired sample, as published, or for each acquired line.
        queries: Labelled voxels drawn from each cine in a training step, or ``None`` for all of them.
        coordinate_noise: Standard deviation added to training queries, as a fraction of each axis.
        encoded_axes: 2 for cines. 3 for a volume, whose frame axis is a second phase-encode axis.
        width: Numbers in a latent or a query.
        depth: Pairs of cross- and self-attention blocks in the encoder, and blocks in the decoder.
        latents: Vectors that summarise the k-space.
    """

    def __init__(
        self,
        num_classes: int = 4,
        tokens: Literal["samples", "lines"] = "samples",
        queries: int | None = 8192,
        coordinate_noise: float = 1e-4,
        encoded_axes: int = 2,
        width: int = 128,
        depth: int = 4,
        latents: int = 128,
    ) -> None:
        super().__init__()
        if tokens not in ("samples", "lines"):
            raise UsageError(f"DiSK's tokens are 'samples' or 'lines', not {tokens!r}.")
        check_encoded_axes(encoded_axes)
        if queries is not None and queries < 1:
            raise UsageError(f"DiSK needs at least one query, not {queries}. Use null for every labelled voxel.")
        if num_classes < 2 or depth < 1 or latents < 1:
            raise UsageError(f"DiSK needs 2 classes, 1 block and 1 latent or more, not {num_classes, depth, latents}.")
        if width < SAMPLE_TOKEN_WIDTH or width % LINE_TOKEN_HEADS:
            raise UsageError(
                f"DiSK's width is a multiple of {LINE_TOKEN_HEADS} from {SAMPLE_TOKEN_WIDTH}, not {width}."
            )
        self.num_classes, self.tokens, self.encoded_axes = num_classes, tokens, encoded_axes
        self.queries, self.coordinate_noise = queries, coordinate_noise
        self.width, self.depth, self.latents = width, depth, latents

        published = tokens == "samples"

        def blocks() -> nn.ModuleList:
            return nn.ModuleList(
                PostNormBlock(width, 1) if published else PreNormBlock(width, LINE_TOKEN_HEADS) for _ in range(depth)
            )

        self.tokeniser = SampleTokens(width) if published else LineTokens(width)
        self.initial_latents = nn.Parameter(0.2 * torch.randn(latents, width))
        self.cross_blocks, self.self_blocks, self.decoder_blocks = blocks(), blocks(), blocks()
        self.head = nn.Sequential(nn.Identity() if published else LayerNorm(width), nn.Linear(width, num_classes))

    def forward(self, kspace: Tensor, mask: Tensor) -> Tensor:
        """Logits ``(B, classes, T, H, W)`` from complex ``(B, coils, T, H, W)`` and bool ``(B, T, H)``."""
        lines = self._lines(kspace, mask)
        frames, height, width = lines.shape
        logits = torch.cat(list(self._logits_of_frames(lines, range(frames))), dim=1)
        return rearrange(logits, "b (t h w) k -> b k t h w", h=height, w=width)

    def map_logits(self, inputs: tuple[Tensor, ...], reduce: Reduce, frames: Sequence[int] | None = None) -> Tensor:
        """See ``PredictsInPieces``. Only ``frames`` are decoded."""
        lines = self._lines(inputs[0], inputs[1])
        every = range(lines.shape[0])
        wanted = every if frames is None else [every[frame] for frame in frames]
        # A CPU is faster with one cine's weights at a time.
        groups = map(lines.of, torch.arange(len(inputs[0]))[:, None]) if inputs[0].is_cpu else [lines]
        reduced = torch.cat(
            [torch.cat([reduce(logits.mT) for logits in self._logits_of_frames(own, wanted)], dim=2) for own in groups]
        )
        return reduced.view(*reduced.shape[:2], -1, *lines.shape[1:])

    def training_loss(self, batch: Batch, loss: StepLoss, progress: float = 0.0) -> Tensor:
        """See ``ComputesLoss``. A voxel-wise loss gets sampled voxels, and any other the labelled frames whole."""
        if loss.voxelwise:
            return loss(*self.sampled_logits(batch))
        frames = np.flatnonzero(batch.labelled_frames().any(axis=0)).tolist()
        return loss(self.map_logits(batch.inputs, lambda logits: logits, frames), batch.target[:, frames])

    def sampled_logits(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits ``(N, classes, 1, 1, n)`` and targets ``(N, 1, 1, n)`` of labelled voxels.

        Sampled queries give a row for each cine, or for each frame drawn when frames are encoded apart.
        With ``queries=None``, one row holds every labelled frame of the batch, and may hold ``IGNORE``.
        """
        (kspace, mask), target, generator, count = batch.inputs, batch.target, batch.generator, self.queries
        lines, labelled = self._lines(kspace, mask, batch.lines), batch.labelled_frames()
        if self._encodes_each_frame:
            drawn = sample_labelled_frames(labelled, FRAMES_PER_STEP if count else target.shape[1], generator)
            cines, frames = upload(np.stack(drawn.nonzero()), target.device)
            lines, target = lines.nearest_to(cines, frames), target[cines, frames][:, None]
            labelled, count = np.ones((len(cines), 1), bool), count and -(-count // FRAMES_PER_STEP)
        else:
            rows = np.flatnonzero(labelled.any(axis=1))
            cines = upload(rows, target.device)
            lines, target, labelled = lines.of(cines), target[cines], labelled[rows]

        if count:
            voxels = sample_labelled_voxels(target, count, generator)
        else:
            area = target[0, 0].numel()
            first_voxels = upload(padded_frames(labelled)[0] * area, target.device)
            voxels = (first_voxels[..., None] + torch.arange(area, device=target.device)).flatten(1)
        classes = target.flatten(1).gather(1, voxels)

        coordinates = self._coordinates(voxels, lines)
        noise = torch.randn(coordinates.shape, generator=generator, device=generator.device)
        coordinates += self.coordinate_noise * upload(noise, coordinates.device, coordinates.dtype)
        decoder = self._encode(*self.tokeniser(lines))
        logits = torch.cat([self._decode(decoder, part) for part in coordinates.split(_chunk(lines), dim=1)], dim=1)
        if not count:
            logits, classes = logits.flatten(0, 1)[None], classes.flatten()[None]
        return rearrange(logits, "b n k -> b k 1 1 n"), classes[:, None, None]

    def real_inputs(self, kspace: Tensor, mask: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each frame of a batch of one, the arguments of ``real_logits``. All complex arithmetic is here."""
        lines = self._lines(kspace, mask)
        frames, height, width = lines.shape
        first, voxels = lines.line.new_zeros(1), torch.arange(height * width, device=mask.device)[None]
        shared = None if self._encodes_each_frame else self.tokeniser.features(lines)
        for frame in range(frames):
            if shared is None:
                nearest = lines.nearest_to(first, first + frame)
                yield self.tokeniser.features(nearest)[nearest.present][None], self._coordinates(voxels, lines)
            else:
                yield shared, self._coordinates(frame * height * width + voxels, lines)

    def real_logits(self, features: Tensor, coordinates: Tensor) -> Tensor:
        """Logits ``(1, classes, n)`` at ``(1, n, 3)`` coordinates, from the tokens' ``(1, N, features)``."""
        return self._decode(self._encode(self.tokeniser.embed(features), None), coordinates).mT

    @property
    def _encodes_each_frame(self) -> bool:
        """Line tokens count time from the frame being segmented, so a few labelled frames teach all of them."""
        return self.tokens == "lines" and self.encoded_axes == 2

    def _lines(self, kspace: Tensor, mask: Tensor, most: int | None = None) -> Lines:
        combined = combine_coils(normalise(kspace, mask), mask, self.encoded_axes)
        return Lines.acquired(combined.to(self.initial_latents.dtype.to_complex()), mask, most)

    def _encode(self, tokens: Tensor, present: Tensor | None) -> list[Layer]:
        """The decoder's blocks, each bound to the latents after its pair of encoder blocks."""
        tokens = _in_working_precision(tokens)
        latents = self.initial_latents.expand(len(tokens), -1, -1)
        decoder = []
        for cross, among, decode in zip(self.cross_blocks, self.self_blocks, self.decoder_blocks, strict=True):
            latents = cross(tokens, present)(latents)
            latents = among(latents)(latents)
            decoder.append(decode(latents))
        return decoder

    def _decode(self, decoder: list[Layer], coordinates: Tensor) -> Tensor:
        """Logits ``(B, n, classes)`` at ``(B, n, 3)`` coordinates."""
        x = _in_working_precision(self.tokeniser.queries(coordinates))
        for layer in decoder:
            x = layer(x)
        logits: Tensor = self.head(x)
        return logits

    def _logits_of_frames(self, lines: Lines, frames: Sequence[int]) -> Iterator[Tensor]:
        """Logits ``(B, n, classes)`` of successive runs of the voxels in ``frames``."""
        if not self._encodes_each_frame:
            yield from self._logits_in_chunks(lines, frames)
            return
        cines = torch.arange(len(lines.samples), device=lines.samples.device)
        for frame in frames:
            yield from self._logits_in_chunks(lines.nearest_to(cines, torch.full_like(cines, frame)), [0])

    def _logits_in_chunks(self, lines: Lines, frames: Sequence[int]) -> Iterator[Tensor]:
        decoder, chunk, device = self._encode(*self.tokeniser(lines)), _chunk(lines), lines.samples.device
        area = lines.shape[1] * lines.shape[2]
        first_voxels, total = upload(list(frames), device) * area, len(frames) * area
        for start in range(0, total, chunk):
            run = torch.arange(start, min(start + chunk, total), device=device)
            coordinates = self._coordinates(first_voxels[run // area] + run % area, lines)
            yield self._decode(decoder, coordinates.expand(len(lines.samples), -1, -1))

    @staticmethod
    def _coordinates(voxels: Tensor, lines: Lines) -> Tensor:
        """Index over size along each axis, ``(..., 3)``, in the k-space's own precision."""
        _, height, width = lines.shape
        index = torch.stack([voxels // (height * width), voxels // width % height, voxels % width], dim=-1)
        return index / upload(lines.shape, voxels.device, lines.samples.real.dtype)


def _chunk(lines: Lines) -> int:
    """How many queries of each cine to decode at once."""
    return max(1, (CPU_CHUNK if lines.samples.is_cpu else GPU_CHUNK) // len(lines.samples))


def _in_working_precision(x: Tensor) -> Tensor:
    """Cast once to autocast's type, which keeps residual sums in it too."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def sample_labelled_voxels(target: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw ``(B, count)`` flat indices, uniformly and with replacement, from the labelled voxels of ``(B, ..., W)``.

    Draws a row and then a place in it, because a list of a knee's labelled voxels takes 190 MB.
    """
    labelled = (target != IGNORE).flatten(1, -2)
    per_row = labelled.sum(dim=-1, dtype=torch.int16)
    row_ends = per_row.cumsum(dim=1)
    draws = torch.rand(len(target), count, generator=generator, device=generator.device, dtype=torch.float64)
    ranks = (upload(draws, target.device) * row_ends[:, -1:]).long()
    rows = torch.searchsorted(row_ends, ranks, right=True).clamp_(max=labelled.shape[1] - 1)
    ranks_in_row = ranks - (row_ends - per_row).gather(1, rows)
    counted = labelled[torch.arange(len(target), device=rows.device)[:, None], rows].cumsum(dim=-1, dtype=torch.int16)
    columns = torch.searchsorted(counted, ranks_in_row[..., None].short(), right=True)[..., 0]
    return rows * target.shape[-1] + columns.clamp_(max=target.shape[-1] - 1)  # the last voxel, if none is labelled


def sample_labelled_frames(labelled: Frames, count: int, generator: torch.Generator) -> Frames:
    """Draw up to ``count`` of each cine's ``labelled`` frames."""
    ranks = (-torch.rand(labelled.shape, generator=generator).numpy() - labelled).argsort(axis=1).argsort(axis=1)
    return np.asarray(labelled & (ranks < count))
