"""`evaluate` inside a trainer's own process group."""

import contextlib
import copy
import os
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import trackeval
from tests.kit.processes import ended, forked, losses_of
from tests.kit.project import manifest_of
from tests.kit.workers import rendezvous as joining
from trackeval import TrackevalError

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_gpu")]
INPUTS = torch.randn(23, 4, generator=torch.Generator().manual_seed(0))
SAMPLES = list(zip(INPUTS, [n % 3 for n in range(23)], strict=True))


def in_a_trainer(function, ranks=2):
    def body(rank):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = distributed.FileStore(str(Path("store").absolute()), ranks)
        patience = timedelta(seconds=60)
        distributed.init_process_group(
            "gloo", store=store, rank=rank, world_size=ranks, timeout=patience
        )
        function(rank)
        distributed.barrier()

    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(forked(body, rank)) for rank in range(ranks)]
        assert [ended(process) for process in processes] == [0] * ranks


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 3))


def evaluate(model, samples=SAMPLES, size=5, **options):
    overrides = {"evaluate.batch_size": size} | options.pop("overrides", {})
    return trackeval.evaluate(model, samples, track=None, overrides=overrides, **options)


def plain_losses(model):
    logits = copy.deepcopy(model).eval()(INPUTS)
    losses = nn.functional.cross_entropy(logits, torch.arange(23) % 3, reduction="none")
    return pytest.approx({str(n): loss for n, loss in enumerate(losses.tolist())}, abs=1e-5)


def train(model, rank, between=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(3):
        optimizer.zero_grad()
        model(INPUTS[rank::2] + step).square().mean().backward()
        optimizer.step()
        between()
    return [
        (t.full_tensor() if hasattr(t, "full_tensor") else t) for t in model.state_dict().values()
    ]


def same_everywhere(value):
    distributed.all_gather_object(seen := [None] * distributed.get_world_size(), value)
    return all(each == value for each in seen)


def test_ddp_ranks_share_the_work_and_the_result():
    def trainer(rank):
        model, scored = nn.parallel.DistributedDataParallel(network()), []
        before = [tensor.clone() for tensor in train(model, rank)]
        assert not same_everywhere(model.module[1].running_mean.tolist())

        run = evaluate(model, callbacks=[lambda step: scored.append(step.index)])

        assert scored == list(range(rank, 5, 2))
        assert same_everywhere((run.id, run.metrics, losses_of(run)))
        assert rank or losses_of(run) == plain_losses(model.module)
        assert all(map(torch.equal, before, model.state_dict().values())) and model.training

    in_a_trainer(trainer)
    assert len(list(Path(".trackeval/runs").iterdir())) == 1


@pytest.mark.slow
def test_fsdp_with_unequal_batch_counts_trains_on_as_if_nothing_had_happened():
    def sharded():
        model, mesh = network(), init_device_mesh("cpu", (2,))
        fully_shard(model[0], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def trainer(rank):
        whole = evaluate(network(), overrides={"evaluate.parallel.processes": 1})
        # Three batches against two, and one against none.
        for samples, size in ((SAMPLES, 5), (iter(SAMPLES), 5), (SAMPLES, 50)):
            run = evaluate(sharded(), samples, size)
            assert losses_of(run) == plain_losses(network()) and same_everywhere(run.id)
            assert manifest_of(run)["model"]["digest"] == manifest_of(whole)["model"]["digest"]
        model = sharded()
        disturbed = train(model, rank, lambda: evaluate(model))
        assert all(map(torch.equal, disturbed, train(sharded(), rank)))

    in_a_trainer(trainer)


def test_one_rank_may_evaluate_while_the_others_wait(monkeypatch):
    def trainer(rank):
        monkeypatch.setattr(joining, "ROLL_CALL_SECONDS", 0.2)
        if rank == 0:
            alone = evaluate(network())
            assert losses_of(alone) == plain_losses(network())
            assert manifest_of(alone)["layout"]["processes"] == 1
        distributed.barrier()
        monkeypatch.setattr(joining, "ROLL_CALL_SECONDS", 60)
        assert evaluate(network()).to_dict()["layout"]["processes"] == 2

    in_a_trainer(trainer)


def test_ranks_that_differ_all_get_the_error_and_can_continue():
    def trainer(rank):
        with pytest.raises(TrackevalError, match="Process 1 sees other data"):
            evaluate(network(), SAMPLES[rank::2])
        model = network()
        model[0].bias.data += rank
        with pytest.raises(TrackevalError, match="Process 1 sees other weights"):
            evaluate(model)
        assert evaluate(network()).samples == 23

    in_a_trainer(trainer)


def test_a_rank_that_cannot_see_the_folder_gets_a_copy(monkeypatch):
    def trainer(rank):
        Path(str(rank)).mkdir()
        os.chdir(str(rank))
        monkeypatch.setattr("trackeval.distributed.sharing._visible", lambda *_: None)
        run = evaluate(network())
        assert run.path.is_relative_to(Path.cwd()) and same_everywhere((run.id, losses_of(run)))

    in_a_trainer(trainer)
