"""The arguments and options that several commands take."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

ClassesOption = Annotated[
    str, typer.Option(metavar="NAMES", help="The model's outputs in order, with commas.")
]
DataOption = Annotated[
    Path | None, typer.Option("--data", metavar="PATH", help="The data set's folder or file.")
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu, cuda or cuda:N.")]
ImagesOption = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For features: the folder in which 'names' are images."),
]
RuleOption = Annotated[
    str | None, typer.Option(help="Use the weights of another of the recipe's selection rules.")
]
RunArgument = Annotated[Path, typer.Argument(help="A run's folder, like runs/toy/egs/seed-77.")]
RunsOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="Where runs are kept.")]


def expand_homes(app: typer.Typer) -> None:
    """Make every command expand ``~`` in its paths. A shell leaves it alone in ``--out=~/runs``."""
    for command in app.registered_commands:
        command.callback = command.callback and _with_homes_expanded(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            expand_homes(group.typer_instance)


def _with_homes_expanded(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def call(**options: Any) -> Any:
        return command(**{name: _expanded(value) for name, value in options.items()})

    return call


def _expanded(value: Any) -> Any:
    if isinstance(value, list):
        return [_expanded(each) for each in value]
    # Unlike Path.expanduser, this leaves a name such as ~draft.toml as it is.
    return Path(os.path.expanduser(value)) if isinstance(value, Path) else value  # noqa: PTH111
