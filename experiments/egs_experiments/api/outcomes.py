"""Results as Python returns them, and the table in which they are shown."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from jinja2 import Template
from torch import Tensor

from egs.io import InputError
from egs.io.names import printable
from egs.settings import SAFEGUARD_NOTES
from egs_experiments.data import in_memory
from egs_experiments.data.live_inputs import inputs_of, is_sequence
from egs_experiments.models.architecture import Classifier
from egs_experiments.runs.stored_splits import StoredSplits
from egs_experiments.runtime.progress import LOGGED
from egs_experiments.trained import predict
from egs_experiments.trained.run_model import Trained
from egs_tables import plain

_HTML = Template(
    "<table><caption>{{ caption }}</caption>"
    "<thead><tr>{% for cell in rows[0] %}<th>{{ cell }}</th>{% endfor %}</tr></thead><tbody>"
    "{% for row in rows[1:] %}<tr>{% for cell in row %}<td>{{ cell }}</td>{% endfor %}</tr>"
    "{% endfor %}</tbody></table>{% for note in notes %}<p>{{ note }}</p>{% endfor %}",
    autoescape=True,
)


class Displayed:
    """Shown as a table: text at a prompt or in ``print``, and HTML in a notebook."""

    def table(self) -> tuple[str, list[list[str]], list[str]]:
        """A caption, the rows with the headings first, and notes."""
        raise NotImplementedError

    def __repr__(self) -> str:
        caption, rows, notes = self.table()
        rows = [list(map(printable, row)) for row in rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [
            "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows
        ]
        return "\n".join([printable(caption), *lines, *map(printable, notes)])

    def _repr_html_(self) -> str:
        caption, rows, notes = self.table()
        return str(_HTML.render(caption=caption, rows=rows, notes=notes))


class Keyed(Displayed, dict[str, Any]):
    """A dict that is ready for JSON, whose keys can also be read as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"{name!r} is not one of: {', '.join(self)}.") from None


class Result(Keyed):
    """One run: the content of its ``result.json``, its ``folder`` and its ``model``."""

    def __init__(self, content: Mapping[str, Any], folder: Path) -> None:
        super().__init__(content, folder=str(folder))
        self.folder = folder.absolute()

    @cached_property
    def trained(self) -> Trained:
        """The reported model, with its classes and the preprocessing that its inputs need."""
        return Trained.load(self.folder, allow_features=True)

    @property
    def model(self) -> Classifier:
        """The reported model, on the CPU and in evaluation mode. It returns logits."""
        return self.trained.model

    def probabilities(self, inputs: Any, *, device: str = "auto") -> Tensor:
        """``(N, C)`` for new features, texts or images, in the order of ``data["classes"]``.

        They are given as they were to ``run``, and are prepared as its evaluation prepared them.
        """
        if isinstance(inputs, str) or not is_sequence(inputs) or not len(inputs):
            raise InputError("Give a list or an array of one or more inputs, as in [text].")
        stored = StoredSplits.read(self.folder)
        if stored and stored.encoding and in_memory.is_table(inputs):
            inputs = plain.of_sheet(in_memory.as_sheet(inputs), stored.encoding, LOGGED.note)
        try:
            return predict.probabilities(self.trained, inputs_of([inputs]), device, LOGGED)
        finally:
            self.model.cpu()

    def predict(self, inputs: Any, *, device: str = "auto") -> list[str]:
        """The name of the most probable class for each of the inputs of :meth:`probabilities`."""
        codes = self.probabilities(inputs, device=device).argmax(-1).tolist()
        return [self.trained.classes[code] for code in codes]

    def table(self) -> tuple[str, list[list[str]], list[str]]:
        return Results([self]).table()


class Results(Displayed, list[Result]):
    """One result for each run: seed by seed, and within a seed in the order of the methods."""

    def table(self) -> tuple[str, list[list[str]], list[str]]:
        grouped = all(each["test"].get("worst_group_accuracy") is not None for each in self)
        worst = "group" if grouped else "class"
        headings = ["Method", "Seed", "Epoch", "Accuracy", f"Worst {worst}", "EGS steps"]
        rows = [[*headings, "Head norm"], *(_row(each, worst) for each in self)]
        notes = [
            f"{each['method']}, seed {each['seed']}: {note}"
            for each in self
            for note in each["notes"]
        ]
        kinds = {each["egs"].get("safeguards", False) for each in self if each["egs"]}
        notes += [SAFEGUARD_NOTES[kind] for kind in sorted(kinds)]
        if any(each["cut_short"] for each in self):
            notes.append("These runs were cut short by the recipe's limits.")
        return " ".join(dict.fromkeys(map(_caption, self))), rows, notes


class Evaluation(Keyed):
    """A model's metrics under ``val`` and ``test``, for those splits that the data has."""

    def table(self) -> tuple[str, list[list[str]], list[str]]:
        columns = {
            "Accuracy": "accuracy",
            "Worst class": "worst_class_accuracy",
            "Worst group": "worst_group_accuracy",
        }
        splits = {name: self[name] for name in ("val", "test") if name in self}
        rows = [["Split", "Examples", *columns]]
        for name, figures in splits.items():
            shares = (figures.get(metric) for metric in columns.values())
            cells = ["" if share is None else f"{share:.1%}" for share in shares]
            rows.append([name, str(figures["count"]), *cells])
        notes = [*self["notes"], *(f"Warning: {note}" for note in self["data"]["notes"])]
        return f"{self['source']}, evaluated on {self['data']['name']}.", rows, notes


def _caption(result: Result) -> str:
    return (
        f"{result['data']['name']}, {result['backbone']['name']}: {result['test']['count']} test "
        f"examples, at the epoch that the rule {result['selection']['rule']} selects. "
        f"Device: {result['hardware']['device']}."
    )


def _row(result: Result, worst: str) -> list[str]:
    refitted_norm = result["rules"].get(result["selection"]["rule"], {}).get("refitted_head_norm")
    return [
        result["method"],
        str(result["seed"]),
        str(result["selection"]["epoch"]),
        f"{result['test']['accuracy']:.1%}",
        f"{result['test'][f'worst_{worst}_accuracy']:.1%}",
        f"{result['egs']['active_steps']}/{result['steps']}" if result["egs"] else "",
        f"{result['head_norm'] if refitted_norm is None else refitted_norm:.3g}",
    ]
