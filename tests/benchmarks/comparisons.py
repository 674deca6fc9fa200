"""The networks, the metrics and the files, each beside its plain baseline and the peer."""

from dataclasses import dataclass, replace

import torch

from kaleido.networks.disk import DiSK
from kaleido.networks.kan3d import KAN3D
from kaleido.networks.stacked import StackedKAN3D
from kaleido.networks.viewshare import ViewShareNet
from tests.benchmarks import files, kspace, metrics, peer, volumes
from tests.benchmarks.bench import Table, gib, on_avx2, seconds, verdict
from tests.benchmarks.timing import time_apart

COLUMNS = ("Plain", "Peer", "kaleido", "Against plain", "Target", "Result")


@dataclass(frozen=True)
class Comparison:
    """Each side is a setup function and its arguments. ``ours`` does ``items`` times the others' work."""

    plain: tuple
    ours: tuple
    target: float | None = None
    peer: tuple = ()
    max_gib: float | None = None
    items: int = 1
    device: str = "cpu"

    def __call__(self, bench):
        target = f"{self.target:g}×" if self.target else ""
        target += f", {self.max_gib:g} GiB" if self.max_gib else ""
        if self.device == "cuda" and not torch.cuda.is_available():
            return "", "", "", "", target, "not measured"
        sides = self.plain, self.peer if bench.with_peer else (), self.ours
        plain, peer, ours = (side and time_apart(bench, side[0], self.device, *side[1:]) for side in sides)
        ours = ours._replace(seconds=ours.seconds / self.items)
        cells = [f"{seconds(side.seconds)}, {gib(side.peak_gib)}" if side else "" for side in (plain, peer, ours)]
        ratio = plain.seconds / ours.seconds
        met = ratio >= (self.target or 0) and ours.peak_gib < (self.max_gib or float("inf"))
        return *cells, f"{ratio:.1f}×", target, verdict(met) if target else ""


def knee(network, target, max_gib=None, device="cpu"):
    ours = volumes.fast_predict, network
    return Comparison((volumes.plain_predict,), ours, target, (peer.predict,), max_gib, device=device)


def knee_step(network, target, device="cpu"):
    return Comparison((volumes.plain_train,), (volumes.fast_train, network), target, (peer.train,), device=device)


def cine(network, target, acceleration=8, fused=False, device="cpu"):
    ours = kspace.fast_predict, network, acceleration
    return Comparison((kspace.plain_predict, acceleration, fused), ours, target, device=device)


def avx2(comparison):
    return on_avx2()(replace(comparison, peer=()))


@on_avx2()
def small_step(bench):
    limit, ours = (time_apart(bench, setup, "cpu") for setup in (volumes.small_multiplications, volumes.small_train))
    ratio = ours.seconds / limit.seconds
    return seconds(limit.seconds), "", seconds(ours.seconds), f"{ratio:.2f}× as long", "1.5×", verdict(ratio <= 1.5)


def cine_step(network, target, cines=1, device="cpu"):
    return Comparison((kspace.plain_train,), (kspace.fast_train, network, cines), target, items=cines, device=device)


TABLES = [
    Table(
        "cpu",
        "Time and the process's peak memory, for a 160 × 384 × 384 knee or an 80 × 80 × 50 cine at 8×. A knee's "
        "training step is on 80 × 192 × 192 with all views, and the peer's on one 80 × 192 × 160 window.",
        COLUMNS,
        {
            "kan3d-predict": knee(KAN3D, 7, max_gib=1.5),
            "stacked-predict": knee(volumes.stacked_for_knees, 10),
            "kan3d-train": knee_step(KAN3D, 3),
            "stacked-train": knee_step(StackedKAN3D, None),
            "disk-predict": cine(DiSK, 5),
            "disk-predict-fused": cine(DiSK, None, fused=True),
            "disk-lines-predict": cine(kspace.disk_on_lines, None),
            "viewshare-predict": cine(ViewShareNet, 30),
            "disk-train-all": cine_step(kspace.disk_on_all_queries, 4),
            "disk-train-sampled": cine_step(DiSK, 30),
            "surface-metrics": Comparison((metrics.plain_metrics,), (metrics.our_metrics,), 15),
            "nifti-read": Comparison((files.plain_read,), (files.our_read,)),
            "nifti-write": Comparison((files.plain_write,), (files.our_write,)),
        },
    ),
    Table(
        "avx2",
        "The same with both sides held to AVX2, as on most laptops. The baseline of `fused` has fused attention. "
        "`small` is a step on three volumes of 36 × 50 × 36 on one core, beside as many multiplications in "
        "large convolutions.",
        COLUMNS,
        {
            "avx2-kan3d-predict": avx2(knee(KAN3D, 4)),
            "avx2-stacked-predict": avx2(knee(volumes.stacked_for_knees, None)),
            "avx2-kan3d-train": avx2(knee_step(KAN3D, None)),
            "avx2-kan3d-train-small": small_step,
            "avx2-disk-predict": avx2(cine(DiSK, None)),
            "avx2-disk-predict-fused": avx2(cine(DiSK, 2.2, fused=True)),
            "avx2-viewshare-predict": avx2(cine(ViewShareNet, None, fused=True)),
        },
    ),
    Table(
        "gpu",
        "Time and the tensors' peak memory. Training is on a whole knee, or for each cine. The targets are an H100's.",
        COLUMNS,
        {
            "gpu-kan3d-predict": knee(KAN3D, 2, device="cuda"),
            "gpu-stacked-predict": knee(volumes.stacked_for_knees, 6, device="cuda"),
            "gpu-kan3d-train": knee_step(KAN3D, 3, "cuda"),
            "gpu-stacked-train": knee_step(StackedKAN3D, 10, "cuda"),
            "gpu-disk-predict-4x": cine(DiSK, 4, acceleration=4, device="cuda"),
            "gpu-disk-predict-8x": cine(DiSK, 4, device="cuda"),
            "gpu-disk-train-all": cine_step(kspace.disk_on_all_queries, 10, device="cuda"),
            "gpu-disk-train-sampled-16": cine_step(DiSK, 100, cines=16, device="cuda"),
        },
    ),
]
