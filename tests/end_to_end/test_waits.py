"""A training step only queues work for its device. The meta device stands in for a GPU, since it has no values."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from kaleido.core.batch import Batch
from kaleido.core.seeding import generator_for
from kaleido.data.augmentation import RandomAugmentation
from kaleido.networks.any_size import training_loss
from kaleido.networks.stacked import draw_crops
from kaleido.physics.fourier import _ramps
from kaleido.training.adapting import adapt
from kaleido.training.losses import LabelledLoss
from kaleido.workflows.fit import configure_fit

META = torch.device("meta")
aten = torch.ops.aten
READS = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount, aten.multinomial, aten.equal}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class Waited(AssertionError):
    pass


class Counting(TorchDispatchMode):
    """Counts the operations that are not views. Once ``strict``, it raises at one for which a GPU would wait.

    A tensor on the device that no operation made, as in ``x[[0, 2]]``, was uploaded with a wait.
    """

    def __init__(self):
        super().__init__()
        self.operations, self.strict, self.made = 0, False, {}

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, packet = kwargs or {}, operation.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        on_device, on_cpu = any(x.is_meta for x in tensors), any(x.is_cpu and x.ndim for x in tensors)
        if packet is aten._to_copy and kwargs.get("device", args[0].device) != args[0].device:
            waits = on_device or not kwargs.get("non_blocking")
        else:
            by_mask = packet in INDEXING and any(x is not None and x.dtype == torch.bool for x in args[1])
            waits = on_device and (on_cpu or by_mask or packet in READS)
        if self.strict and (waits or any(x.is_meta and id(x.untyped_storage()) not in self.made for x in tensors)):
            raise Waited(operation)
        self.operations += not operation.is_view
        result = operation(*args, **kwargs)
        storages = [x.untyped_storage() for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.is_meta]
        self.made |= {id(storage): storage for storage in storages}
        return result


@pytest.fixture
def meta_as_a_device(monkeypatch):
    """It lacks a generator and autocast."""
    generator, autocast = torch.Generator, torch.autocast

    class Generator(generator):
        def __new__(cls, device="cpu"):
            return generator()

    monkeypatch.setattr(torch, "Generator", Generator)
    monkeypatch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    _ramps.cache_clear()


@pytest.mark.parametrize(
    "work",
    [
        lambda x: bool(x.any()),
        lambda x: x.cpu(),
        lambda x: x[x > 0],
        lambda x: x[[0, 2]],
        lambda x: x + torch.ones(3).to(x),
        lambda x: x + torch.tensor([1, 2, 3], device=x.device),
    ],
)
def test_each_kind_of_wait_is_seen(work, meta_as_a_device):
    with Counting() as counted:
        values, counted.strict = torch.empty(3, device=META), True
        (values * 2).sum()
        with pytest.raises(Waited):
            work(values)


STEPS = {
    "can3d": [],
    "kan3d": ["--model.network.train_views=3"],
    "stacked": ["--model.network.train_crops=5", "--model.network.crop_size=[8,16,16]"],
    "painted": ["--model.network.train_crops=2", "--data.phantoms=0", "--data.batch_size=2"],
    "zero-filled": ["--model.network.network.train_crops=2"],
    "slices": [],
    "viewshare": ["--data.strip=24", "--data.frames=[5,6]", "--data.scanner_share=1", "--data.coils=2"],
    "synnet": [],
    "linet": [],
    "disk": ["--data.coils=2", "--data.noise=0.1"],
    "disk-paper": ["--data.around_labels=false"],
}


def prepared(recipe, knees, hearts, device):
    """A function that takes a step of the recipe, with the weights and a batch on ``device``."""
    is_knee = list(STEPS).index(recipe) < list(STEPS).index("slices")
    source = [f"--data.root={knees}", "--data.labels=knee"] if is_knee else [f"--data.root={hearts}"]
    configuration = configure_fit([f"--recipe={recipe}", *source, *STEPS[recipe]])
    data = configuration.build("data")
    adapt(configuration.config, data, torch.device("cpu"))
    module = configuration.build("model")
    items = data.on_before_batch_transfer(next(iter(data.train_dataloader())), 0)
    optimiser = module.make_optimizer(module.to(device).parameters())
    if device == META:
        optimiser.param_groups[0]["fused"] = None  # it has no such kernel
    items = items._replace(image=items.image.to(device), target=items.target.to(device))
    if recipe == "painted":  # a map is uploaded once, when it is first painted
        data._on_device = {(source, items.image.device): source.to(device) for source in data._sources}

    def step():
        batch = data.on_after_batch_transfer(items, 0)
        with torch.autocast(device.type, torch.bfloat16, enabled=device != META):
            loss = training_loss(module.network, batch, LabelledLoss(module.loss), 0.5)
        loss.backward()
        optimiser.step()

    return step


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", STEPS)
def test_cuda_sees_no_wait_in_a_training_step(recipe, knees, hearts):
    (step := prepared(recipe, knees, hearts, torch.device("cuda")))()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("recipe", STEPS)
def test_a_training_step_never_waits(recipe, knees, hearts, meta_as_a_device):
    with Counting() as counted:
        step = prepared(recipe, knees, hearts, META)
        counted.strict, counted.operations = True, 0
        step()
    assert counted.operations > 100


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_drawing_and_augmenting_crops_takes_under_300_operations_however_many(device, meta_as_a_device):
    image, target = torch.zeros(1, 1, 32, 64, 64, device=device), torch.zeros(1, 32, 64, 64, device=device).byte()
    counts = []
    for crops in 2, 64:
        with Counting() as counted:
            samples = RandomAugmentation(probability=1).on_demand(image, target, (1, 1, 1), generator_for(0))
            batch = Batch(samples, target.shape[1:])
            _, cells = batch.patches([[(slice(None, None, 8),) * 3]])
            windows = draw_crops(cells, (8, 8, 8), batch.size, (8, 16, 16), crops, generator_for(0))
            assert batch.patches(windows)[0].shape == (crops, 1, 8, 16, 16)
        counts.append(counted.operations)
    assert counts[1] < min(300, counts[0] + 20)  # the 20 are for noise, which only some crops get
