"""Fitting mLoRC on Ray Train."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import ray
import safetensors.numpy
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig, TrainingFailedError
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from nullsift.actors.decoder import SOURCE_HASH
from nullsift.actors.examination import Recipe
from nullsift.actors.rows import CARRIED, LISTED, carried_values
from nullsift.detectors.errors import NullsiftError, UsageError
from nullsift.detectors.identity import fingerprint, fingerprint_bytes
from nullsift.detectors.media.alterations import AUGMENT
from nullsift.detectors.models import Head
from nullsift.detectors.statistics.mlorc import Mlorc
from nullsift.detectors.views import Cut
from nullsift.jobs.engine.cluster import use_threads, whole_percent
from nullsift.jobs.engine.console import progress_bar
from nullsift.jobs.engine.inventory import Inventory
from nullsift.jobs.engine.measurer import Measurer
from nullsift.jobs.engine.session import CONTINUE
from nullsift.jobs.engine.stages import Pipeline, Resources, measuring_stages
from nullsift.jobs.settings import TrainingSettings
from nullsift.jobs.training.blueprints import Blueprint
from nullsift.jobs.training.examples import Examples, validation_results
from nullsift.jobs.training.loop import WEIGHTS_FILE, Plan, train_worker

MAX_LOST_WORKERS = 5
VALIDATION_ROWS = 512


def fit_mlorc(
    blueprint: Blueprint,
    probe: Head | None,
    examples: Examples,
    inventory: Inventory,
    settings: TrainingSettings,
    resources: Resources,
) -> Head:
    layout, rows = blueprint.layout, examples.of_kind("image")
    listed = pa.concat_tables(inventory.tables)
    augmentations = {layout.kind: [AUGMENT] * (settings.copies + settings.epochs)}
    recipe = Recipe({"image": [Cut(region) for region in layout.views]}, alterations=augmentations)
    scaling, threads = _scaling(settings)

    order = _training_order(listed, rows, settings)
    steps = len(order) // settings.batch_size
    if not steps:
        raise UsageError(
            f"`batch_size` is {settings.batch_size}, but there are only {len(order)} images to "
            "train on"
        )
    pipeline = Pipeline(recipe, resources)
    with _progress(steps) as messages:
        weights = probe.weights if probe else None
        plan = Plan(layout, settings, weights, pipeline, ray.put(order), steps, threads, messages)
        trainer = TorchTrainer(
            train_worker,
            train_loop_config={"plan": plan},
            scaling_config=scaling,
            run_config=RunConfig(
                # Ray resumes a run of the same name, which must then be on the same files.
                name=f"mlorc-{fingerprint(order['row_id'].to_pylist())}",
                storage_path=(examples.store / "checkpoints").text,
                failure_config=FailureConfig(max_failures=MAX_LOST_WORKERS),
                checkpoint_config=CheckpointConfig(num_to_keep=1),
            ),
        )
        try:
            result = trainer.fit()
        except TrainingFailedError as error:
            cause = str(error).strip().rpartition("\n")[2]
            raise NullsiftError(f"training stopped ({cause}). {CONTINUE}") from error
    with result.checkpoint.as_directory() as folder:
        stored = Path(folder, WEIGHTS_FILE).read_bytes()
    head = Head("mlorc", layout, safetensors.numpy.load(stored), {}, name=blueprint.name)

    # Validated as it will score: through the pipeline, with LoRA merged.
    statistic = Mlorc("mlorc", head, fingerprint_bytes(stored))
    measuring = measuring_stages([statistic], recipe, resources)
    validate = ray.remote(num_gpus=int(scaling.use_gpu))(_scores)
    shares = np.array_split(rows.index[rows["validates"]].to_numpy(), scaling.num_workers)
    pending = [validate.remote(measuring, _with_ids(listed, each), threads) for each in shares]
    return replace(head, results=validation_results(rows, pd.concat(ray.get(pending))))


def _scores(measuring: Pipeline, listed: pa.Table, threads: int) -> pd.Series:
    """By row id, the score of each file's largest picture."""
    use_threads(threads)
    measurer, (column,), scores = Measurer(measuring), measuring.raw_columns, {}
    for batch in listed.to_batches(VALIDATION_ROWS):
        for row in measurer(pa.table(batch)).filter(pc.field("status") == "scored").to_pylist():
            scores[row["row_id"]] = np.frombuffer(row[column], np.float32)[0]
    return pd.Series(scores, dtype=float)


def _scaling(settings: TrainingSettings) -> tuple[ScalingConfig, int]:
    """The workers' resources, and how many threads each should use."""
    cluster = ray.cluster_resources()
    cpus, gpus = int(cluster["CPU"]), int(cluster.get("GPU", 0))
    workers = settings.workers or min(max(1, gpus), settings.batch_size)
    if workers > min(gpus or workers, settings.batch_size):
        raise UsageError(
            f"each of the {workers} workers needs a file of every batch of {settings.batch_size} "
            "and, on a cluster with GPUs, a GPU: lower --workers"
        )
    booking = {"CPU": whole_percent(min(1.0, cpus / workers))}
    largest_node = max(int(node["Resources"].get("CPU", 0)) for node in ray.nodes())
    scaling = ScalingConfig(num_workers=workers, use_gpu=gpus > 0, resources_per_worker=booking)
    return scaling, int(np.clip(cpus // workers, 1, largest_node))


def _with_ids(listed: pa.Table, row_ids: Iterable[str]) -> pa.Table:
    return listed.take(
        pc.index_in(pa.array(list(row_ids), pa.string()), listed["row_id"].combine_chunks())
    )


def _training_order(listed: pa.Table, rows: pd.DataFrame, settings: TrainingSettings) -> pa.Table:
    """Each epoch is shuffled and newly augmented, and keeps the halves of a pair together."""
    files = rows[~rows["validates"] & (rows["variant"] == 1)].sort_index()
    pair_numbers, keys = pd.factorize(files["key"], sort=True)
    epochs = []
    for epoch in range(1, settings.epochs + 1):
        places = np.random.default_rng(epoch).permutation(len(keys))[pair_numbers]
        shuffled = files.iloc[np.argsort(places, kind="stable")]
        table = _with_ids(listed, shuffled.index)
        carried = {
            SOURCE_HASH: pa.array(carried_values(table, SOURCE_HASH), pa.string()),
            "fake": shuffled["fake"].to_numpy(),
            "key": shuffled["key"].to_numpy(),
            "weight": (shuffled["weight"] / shuffled["weight"].mean()).to_numpy(),
        }
        columns = {name: table[name] for name in LISTED.names}
        columns["variant"] = np.full(len(table), settings.copies + epoch, np.int16)
        epochs.append(pa.table(columns | {CARRIED: pa.table(carried).to_struct_array()}))
    return pa.concat_tables(epochs)


@contextmanager
def _progress(steps: int) -> Iterator[Queue]:
    """Show the workers' progress, and afterwards raise the error that stopped them, if any."""
    messages = Queue(actor_options={"num_cpus": 0})

    def show() -> None:
        shown, smoothed = 0, None
        with progress_bar("Training", steps, "steps") as advance:
            while message := messages.get():
                if isinstance(message, NullsiftError):
                    raise message
                step, loss = message
                smoothed = loss if smoothed is None else 0.95 * smoothed + 0.05 * loss
                advance(step - shown, f"loss {smoothed:.3f}")
                shown = step

    with ThreadPoolExecutor(1) as thread:
        showing = thread.submit(show)
        try:
            yield messages
        finally:
            messages.put(None)
        showing.result()
