"""Fixtures for every test here: the command, tiny recipes, and a method that uses every hook."""

import importlib
import json
import multiprocessing
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from egs.io.schema import Settings
from egs_cli import main
from egs_experiments import data, methods, recipes
from egs_experiments.config import settings
from egs_experiments.runtime.distributed import World
from egs_experiments.runtime.progress import SILENT
from egs_experiments.training import checkpoints, plan
from egs_experiments.training.run import build_trainer, execute

SHARED = """
seeds = [1]
training = { epochs = 3, batch_size = 16 }
optimizer = { lr = 0.01, warmup_epochs = 1 }
egs = { warmup_epochs = 1 }
selection = { rules = ["worst-group", "last"] }
"""
RECIPES = {
    "features": """
data = { name = "gaussian", train_size = 64, val_size = 40, test_size = 40, imbalance = 3 }
model = { backbone = "mlp", hidden = 10, dropout = 0.1 }
""",
    "images": """
data = { name = "shapes", train_size = 48, val_size = 24, test_size = 24 }
model = { backbone = "test_resnet", weights = "random", dropout = 0.1 }
images = { size = 24 }
""",
}
CPU = World(torch.device("cpu"))


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EGS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def refusal(self):
        """The message of a command that refused its input."""
        assert (self.code, self.out) == (2, ""), self.err
        return self.err


@pytest.fixture
def cli(capsys):
    """Run ``egs`` in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def processes():
    """Forking spares a child the seconds that importing torch takes. A GPU does not survive it."""
    for library in ("timm", "torch._dynamo"):  # Each child would import these when it trains.
        importlib.import_module(library)
    can_fork = sys.platform == "linux" and not torch.cuda.is_available()
    yield multiprocessing.get_context("fork" if can_fork else "spawn")
    for child in multiprocessing.active_children():
        child.terminate()
        child.join()


@pytest.fixture(scope="session")
def recipe_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    for name, text in RECIPES.items():
        (folder / f"{name}.toml").write_text(SHARED + text + 'runtime = { device = "cpu" }')
    return {name: folder / f"{name}.toml" for name in RECIPES}


@pytest.fixture
def planned(recipe_files, tmp_path):
    """``planned("egs", "training.epochs=1")`` is a run that has not started."""

    def make(method, *assignments, on="features", out="runs", dataset=None, processes=1):
        changes = settings.parse_overrides([f"methods={method}", *assignments])
        recipe = plan.check(recipes.load(str(recipe_files[on]), changes))
        dataset = dataset or data.load(recipe.data.name, None, recipe.data.options)
        return plan.runs(recipe, dataset, tmp_path / out, processes)[0]

    return make


@pytest.fixture
def trainer_of(planned):
    return lambda *arguments, **named: build_trainer(planned(*arguments, **named), CPU, SILENT)[0]


@pytest.fixture
def finish():
    return lambda run: execute(run, CPU)


class Stopped(Exception):
    pass


@pytest.fixture
def stop_after(monkeypatch):
    """Work on a run until it has saved ``count`` checkpoints. Returns whether it was stopped."""
    save = checkpoints.save

    def work(run, count):
        left = iter(range(count - 1, -1, -1))

        def save_then_stop(folder, state):
            save(folder, state)
            if not next(left):
                raise Stopped

        with monkeypatch.context() as patch:
            patch.setattr(checkpoints, "save", save_then_stop)
            try:
                execute(run, CPU)
            except Stopped:
                return True
        return False

    return work


@pytest.fixture(scope="session")
def outputs_of():
    """Every byte that a finished run leaves, apart from the time it took."""

    def read(folder: Path):
        files = {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}
        result = json.loads((folder / "result.json").read_text())
        del result["seconds"]
        return {**files, "history": (folder / "history.json").read_text(), "result": result}

    return read


class Relay(methods.Method):
    """JTT's stages, LfF's second network and loss memory, DebiAN's second stream, DFR's refit."""

    summary = "Uses every hook"
    attributes = ("val",)

    class Options(Settings):
        repeats: int = 2

    def stages(self, recipe):
        return [
            methods.Stage("scout", epochs=1, deployed=False),
            methods.Stage("main", epochs=2, fresh=True),
            methods.Stage("polish", epochs=1, trainable="head", batch_size=32),
        ]

    def setup(self, context):
        if context.stage.name == "main":
            self.rival = context.add_network("rival")
            context.add_optimizer("rival", self.rival)
            self.losses = context.memory["losses"] = torch.ones(len(context.data.labels["train"]))
            self.hard = context.memory["hard"].numpy()

    def sample(self, context, random):
        order = super().sample(context, random)
        if context.stage.name != "main":
            return order
        return random.permutation(np.concatenate([order, *[self.hard] * self.options.repeats]))

    def step(self, context, batch):
        if context.stage.name != "main":
            return super().step(context, batch)
        rows = context.random("rival").integers(len(self.losses), size=len(batch.labels))
        other = context.batch(rows, "rival")
        rival_losses = F.cross_entropy(self.rival(other.inputs), other.labels, reduction="none")
        context.update(rival_losses.mean(), "rival")
        self.losses[other.indices] = 0.7 * self.losses[other.indices] + 0.3 * rival_losses.detach()
        losses = F.cross_entropy(context.model(batch.inputs), batch.labels, reduction="none")
        loss = (self.losses[batch.indices] * losses).mean()
        context.update(loss)
        return loss

    def conclude(self, context):
        if context.stage.name == "scout":
            labels = torch.tensor(context.data.labels["train"])
            losses = F.cross_entropy(context.logits("train"), labels, reduction="none")
            context.memory["hard"] = losses.topk(8).indices
            context.note("Found the hard examples.")

    def finalise(self, context):
        rows = torch.tensor(context.data.attributes["val"][:, 0] == 0)
        with torch.no_grad():
            context.model.head.bias -= context.model.head(context.features("val")[rows]).mean(0)


@pytest.fixture
def _relay(monkeypatch):
    monkeypatch.setitem(methods.METHODS, "relay", Relay)
