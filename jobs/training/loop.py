"""What each Ray Train worker runs for mLoRC."""

import math
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import ray.train
import ray.train.torch
import safetensors.numpy
import torch
from ray.util.queue import Queue

from nullsift.actors.rows import carried_values, frames_of
from nullsift.detectors.artefacts import Arrays
from nullsift.detectors.errors import NullsiftError, UnreadableError
from nullsift.detectors.mlorc.loss import MicroBatch, backpropagate
from nullsift.detectors.mlorc.met import energy_factors
from nullsift.detectors.mlorc.model import MlorcNetwork
from nullsift.detectors.models import Layout
from nullsift.detectors.networks.gpu import is_fast_at_bf16
from nullsift.jobs.engine.cluster import use_threads
from nullsift.jobs.engine.measurer import Measurer
from nullsift.jobs.engine.stages import Pipeline
from nullsift.jobs.settings import TrainingSettings

WARM_UP_SHARE = 0.05
STATE_FILE, WEIGHTS_FILE = "state.pt", "weights.safetensors"


@dataclass(frozen=True)
class Plan:
    layout: Layout
    settings: TrainingSettings
    probe: Arrays | None
    decoding: Pipeline
    # Of a table of listed rows: those of the first step, then those of the second, and so on.
    order: ray.ObjectRef
    steps: int
    threads: int
    # Takes `(step, loss)` after each step, or an error that no retry would mend.
    messages: Queue


def learning_rate_share(step: int, steps: int) -> float:
    """A linear warm-up, then a cosine."""
    return min((step + 1) / (WARM_UP_SHARE * steps + 1), (1 + math.cos(math.pi * step / steps)) / 2)


def train_worker(config: dict[str, Plan]) -> None:
    try:
        _train(config["plan"])
    except NullsiftError as error:
        config["plan"].messages.put(error)


def _train(plan: Plan) -> None:
    settings, context, device = plan.settings, ray.train.get_context(), ray.train.torch.get_device()
    use_threads(plan.threads)
    torch.manual_seed(0)  # Every worker starts from the same weights, and gets the same gradients.
    network = MlorcNetwork(plan.layout, settings.lora_rank, plan.probe).to(device)
    optimiser = torch.optim.Adam(network.trainable().values())
    done = _restore(network, optimiser)

    for step, batch in enumerate(_batches(plan, done), done):
        optimiser.zero_grad()
        micro_batches = list(_micro_batches(batch, network, plan, step, device))
        loss = backpropagate(
            network,
            micro_batches,
            settings.batch_size,
            torch.distributed.all_reduce,
            is_fast_at_bf16(device),
        )
        if not math.isfinite(loss):
            raise NullsiftError(f"the loss is not finite at step {step + 1}: lower `learning_rate`")
        optimiser.param_groups[0]["lr"] = settings.learning_rate * learning_rate_share(
            step, plan.steps
        )
        optimiser.step()
        done = step + 1
        if done % settings.checkpoint_steps == 0:
            _checkpoint(network, optimiser, done)
        if context.get_world_rank() == 0:
            plan.messages.put((done, loss))
    _checkpoint(network, optimiser, done)


def _batches(plan: Plan, first_step: int) -> Iterator[pa.Table]:
    """This worker's share of each step, which follows from the step's number alone."""
    context, order, measurer = ray.train.get_context(), ray.get(plan.order), Measurer(plan.decoding)
    shares = np.array_split(np.arange(plan.settings.batch_size), context.get_world_size())

    def decode(step: int) -> pa.Table:
        own = order.take(step * plan.settings.batch_size + shares[context.get_world_rank()])
        batch = pa.concat_tables(measurer.decoded(own))
        for row in batch.select(["path", "reason"]).drop_null().to_pylist():
            raise UnreadableError(f"{row['path']} can no longer be read: {row['reason']}")
        return batch

    with ThreadPoolExecutor(1) as ahead:
        coming = ahead.submit(decode, first_step % plan.steps)
        for step in range(first_step, plan.steps):
            batch, coming = coming.result(), ahead.submit(decode, (step + 1) % plan.steps)
            yield batch


def _micro_batches(
    batch: pa.Table, network: MlorcNetwork, plan: Plan, step: int, device: torch.device
) -> Iterator[MicroBatch]:
    for start in range(0, len(batch), plan.settings.micro_batch_size):
        part = batch.slice(start, plan.settings.micro_batch_size)
        keys = np.array(carried_values(part, "key"))
        energy = (
            energy_factors(keys, step, plan.steps)
            if plan.settings.met
            else np.ones(len(part), np.float32)
        )
        views = (
            np.stack([frames_of(part, cut.column, row, cut.size)[0] for row in range(len(part))])
            for cut in network.cuts
        )
        yield MicroBatch(
            [torch.from_numpy(view).to(device).permute(0, 3, 1, 2) for view in views],
            torch.tensor(carried_values(part, "fake"), device=device),
            torch.tensor(carried_values(part, "weight"), device=device),
            torch.from_numpy(energy).to(device),
        )


def _checkpoint(network: MlorcNetwork, optimiser: torch.optim.Optimizer, done: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            state = {
                "done": done,
                "network": network.trainable(),
                "optimiser": optimiser.state_dict(),
            }
            torch.save(state, Path(folder, STATE_FILE))
            safetensors.numpy.save_file(network.export(), Path(folder, WEIGHTS_FILE))
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report({"done": done}, checkpoint)  # Every rank must report.


def _restore(network: MlorcNetwork, optimiser: torch.optim.Optimizer) -> int:
    """Continue from the latest checkpoint. Returns the steps that it had done."""
    checkpoint = ray.train.get_checkpoint()
    if checkpoint is None:
        return 0
    with checkpoint.as_directory() as folder:
        state = torch.load(Path(folder, STATE_FILE), map_location="cpu", weights_only=True)
    network.load_state_dict(state["network"], strict=False)
    optimiser.load_state_dict(state["optimiser"])
    return int(state["done"])
