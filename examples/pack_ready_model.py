"""Turn a run into a ready model's weights: float16, without Lightning's state, and marked as ready.

python examples/pack_ready_model.py runs/heart kaleido/models/heart.ckpt
"""

import sys
from dataclasses import replace
from pathlib import Path

import torch

from kaleido.inference.record import RECORD_KEY, TrainedModel

run, out = map(Path, sys.argv[1:])
model = TrainedModel.read(run)
record = replace(model.record, ready=True)
weights = {
    f"network.{name}": (weight.half() if weight.ndim > 1 else weight).contiguous()  # statistics keep their range
    for name, weight in model.weights.items()
}
version = torch.load(model.path, weights_only=True)["pytorch-lightning_version"]
torch.save({"state_dict": weights, RECORD_KEY: record.as_plain_data(), "pytorch-lightning_version": version}, out)
