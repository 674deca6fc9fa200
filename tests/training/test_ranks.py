import os

import numpy as np
import pytest
import torch

from kaleido.analysis.scoring import Matching
from kaleido.core import processes
from kaleido.core.case import Case
from kaleido.core.geometry import Geometry
from kaleido.core.labels import LabelSet
from kaleido.core.scan import Scan
from kaleido.training.metrics import CaseScores


def scored(cases, **options):
    """One true voxel of `lv` and two predicted, so that every Dice is 2/3."""
    metric, label_set = CaseScores(**options), LabelSet.numbered("lv")
    pair = (Scan(np.uint8([1, last]).reshape(1, 1, 2, 1, 1), Geometry((2, 1, 1))) for last in (1, 0))
    predicted, truth = pair
    for case in cases:
        metric.update(Case(case, "é", ()), predicted, truth, Matching(label_set, label_set))
    return [(score.case, score.participant, score.dice) for score in metric.scores()]


def gather_on_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for shards in ("cab", "dc"), ("abcd", "a"):
        assert scored(shards[rank]) == [(case, "é", 2 / 3) for case in "abcd"]
    if rank == 0:  # as when a trainer on one device tests after several have trained
        assert scored("bab", sync_on_compute=False) == [(case, "é", 2 / 3) for case in "ab"]
    torch.distributed.destroy_process_group()


def test_every_rank_gets_every_case_once(tmp_path):
    torch.multiprocessing.spawn(gather_on_rank, (tmp_path / "store",), nprocs=2)


@pytest.mark.parametrize(
    ("variables", "expected"), [({}, 2), ({"SLURM_NTASKS": "4", "SLURM_CPUS_PER_TASK": "8"}, 8)], ids=["alone", "srun"]
)
def test_the_cores_are_shared_out_once(variables, expected, monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 8)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert processes.cores_for_one_of(4) == expected
