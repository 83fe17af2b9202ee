"""One run in its folder: lock it, resume it, train, and leave a result."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from egs.io import InputError, failures, files
from egs_experiments import data
from egs_experiments.data.dataset import Dataset
from egs_experiments.inputs import kinds
from egs_experiments.inputs.cache import cached_array
from egs_experiments.inputs.preprocessing import Preprocessing
from egs_experiments.models import backbones
from egs_experiments.models.architecture import ModelFactory
from egs_experiments.runs.stored_splits import StoredSplits
from egs_experiments.runtime import devices
from egs_experiments.runtime.distributed import World
from egs_experiments.runtime.progress import SILENT, Progress
from egs_experiments.training import checkpoints, convergence, identity, plan, provenance, results
from egs_experiments.training.journal import Journal
from egs_experiments.training.plan import Run
from egs_experiments.training.scaling import scale_feeds
from egs_experiments.training.trainer import Trainer

_LESS_MEMORY = (
    "Free some, or raise training.accumulate, or lower training.batch_size or images.size. "
    "Changed settings need another --out."
)


def execute(run: Run, world: World, progress: Progress = SILENT) -> dict[str, Any]:
    """Train ``run``, or go on with it, or just read its result if it is finished."""
    with ExitStack() as held:
        if world.on_leader(lambda: _claim(run, held)):
            with failures.explained(_LESS_MEMORY), devices.without_tf32():
                _train(run, world, progress)
        else:
            progress.note(f"{run.label} is already finished.")
        return world.on_leader(lambda: results.read(run.folder))


def build_trainer(run: Run, world: World, progress: Progress) -> tuple[Trainer, ModelFactory]:
    factory = plan.model_factory(run.recipe, run.dataset)
    preprocessing = Preprocessing.of(run.recipe.images, factory.config)
    frozen = devices.place(factory.build(), world.device)
    feeds = kinds.open_feeds(run.dataset, run.recipe, frozen, preprocessing, progress)
    scaling = None
    if run.recipe.model.scale_features:
        feeds, scaling = scale_feeds(feeds, run.dataset, world.device)
    trainer = Trainer(run.recipe, run.dataset, feeds, factory, world, scaling)
    for note in (*factory.notes, *kinds.notes(run.dataset, frozen)):
        trainer.context.note(note)
    return trainer, factory


def verify_images(dataset: Dataset, progress: Progress = SILENT) -> None:
    """List every unusable image. The cache remembers a data set that has passed."""

    def check() -> Iterator[NDArray[Any]]:
        total = sum(map(len, dataset.splits.values()))
        done = iter(range(1, total + 1))
        data.verify_images(dataset, lambda: progress.update("Checking images", next(done), total))
        yield np.ones(1)

    cached_array({"verified": data.fingerprint(dataset)}, (1,), np.uint8, check)


def _claim(run: Run, held: ExitStack) -> bool:
    """Take the folder, and say whether there is work to do in it."""
    if not results.exists(run.folder):
        held.enter_context(_lock(run.folder))
        files.remove_leftovers(run.folder)
    run.require_unchanged()
    if results.exists(run.folder):
        checkpoints.clear(run.folder)  # left if a kill came just after the result
    return not results.exists(run.folder)


@contextmanager
def _lock(folder: Path) -> Iterator[None]:
    """The system drops this lock when its process dies, however that happens."""
    lock = FileLock(folder / "run.lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout as error:
        raise InputError(
            f"Another process is working in {folder}. Wait for it, or give another --out."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _train(run: Run, world: World, progress: Progress) -> None:
    saved = checkpoints.load(run.folder)
    if saved and "identity" in saved:  # It may have been copied here from another run.
        identity.require_same(run.folder, saved["identity"], run.identity(), "Its checkpoint")
    processes = f", in {world.size} processes" if world.size > 1 else ""
    progress.note(f"Training {run.label} on {devices.describe(world.device)}{processes}.")
    trainer, factory = build_trainer(run, world, progress)
    world.on_leader(lambda: _record(run))
    environment = provenance.environment(run.recipe, world)
    if saved:
        trainer.load_state_dict(saved.pop("trainer"))
        progress.note(f"Resuming {run.label} after step {trainer.position.steps}.")
        if change := provenance.describe_change(saved["environment"], environment):
            trainer.context.note(change)
    if unused := devices.unused_gpu(run.recipe.runtime.device, world.device):
        trainer.context.note(unused)
    journal = Journal(run, trainer, environment, saved["seconds"] if saved else 0.0, progress)
    try:
        for record in trainer.train():
            if world.leads:
                journal.advance(record)
    except BaseException:
        if world.leads:  # The history shows what led up to the error, which it must not replace.
            with suppress(InputError):
                journal.write_history()
        raise
    world.on_leader(journal.write_history)
    convergence.check(trainer)
    outcome = {rule: _unscaled(each, trainer) for rule, each in results.finalise(trainer).items()}
    environment = provenance.as_it_ran(environment, trainer.position.compiled_steps)
    facts = {**provenance.of_run(run, factory), **environment, "seconds": journal.seconds}
    world.on_leader(lambda: factory.store(run.folder / results.BACKBONE_FOLDER))
    world.on_leader(lambda: results.write(run.folder, trainer, outcome, facts))
    if world.leads:
        checkpoints.clear(run.folder)


def _record(run: Run) -> None:
    StoredSplits.outlined(run.uncut).write(run.folder)
    files.write_json(
        run.folder / "run.json", {**run.identity(), "stated": run.recipe.stated}, "run"
    )


def _unscaled(deployed: results.Deployed, trainer: Trainer) -> results.Deployed:
    """Stored weights read the features as the user has them."""
    if trainer.scaling is None:
        return deployed
    first_layer = "backbone.0" if trainer.recipe.model.backbone == "mlp" else "head"
    weights = trainer.scaling.fold_into(deployed.weights, first_layer)
    return replace(deployed, weights=weights, weights_hash=backbones.digest(weights))
