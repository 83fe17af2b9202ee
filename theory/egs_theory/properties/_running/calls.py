"""One call of one of torch's operations, and the place in the user's code that made it."""

import linecache
import sys
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

TORCH = str(Path(torch.__file__).parent)
OURS = str(Path(__file__).parents[1])
_CHANGE_ONLY_THE_LAYOUT = {"set", "detach", "record_stream"}
FILLED = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty"}
UNINITIALISED |= {"new_empty_strided", "resize", "resize_as"}


def words(text: str) -> set[str]:
    return set(text.split())


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict):
        yield from tensors_in(list(value.values()))
    elif isinstance(value, slice):
        yield from tensors_in((value.start, value.stop, value.step))


def is_plain(tensor: Tensor) -> bool:
    """Whether its elements lie in its storage, unlike those of a sparse or a wrapped tensor."""
    wraps = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (wraps or tensor.is_nested or tensor.is_quantized)


def unwrapped(tensor: Tensor) -> Tensor:
    """The tensor that operations are given, under ``vmap``."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor


def storage_of(tensor: Tensor) -> torch.UntypedStorage | None:
    tensor = unwrapped(tensor)
    return tensor.untyped_storage() if is_plain(tensor) else None


@cache
def _schema(op: Any) -> tuple[str, dict[str, Any], list[str], list[str]]:
    """Its name without the in-place mark, its defaults, what it writes, and what it only writes."""
    name = op.overloadpacket.__name__
    name = name if name.endswith("__") else name.removesuffix("_")
    arguments = op._schema.arguments
    written = [a.name for a in arguments if a.alias_info and a.alias_info.is_write]
    keeps_values = torch.Tag.inplace_view in op.tags or name in _CHANGE_ONLY_THE_LAYOUT
    return (
        name if op.namespace == "aten" else f"{op.namespace}::{name}",
        {argument.name: argument.default_value for argument in arguments},
        [] if keeps_values and name not in UNINITIALISED else written,
        [argument.name for argument in arguments if argument.is_out],
    )


class Call:
    """``call["dim"]`` is an argument, or None if the operation has no such argument."""

    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.op, self.args, self.kwargs = op, args, kwargs
        self.name, defaults, written, self.outs = _schema(op)
        self.named = defaults | dict(zip(defaults, args, strict=False)) | kwargs
        if "batch_norm" in self.name and self.named.get("training"):
            written = [*written, "running_mean", "running_var"]  # Their schemas do not say so.
        self.written = list(tensors_in([self[name] for name in written]))
        self.inputs = list(tensors_in([v for k, v in self.named.items() if k not in self.outs]))
        self.result: Any = None

    def __getitem__(self, name: str) -> Any:
        return self.named.get(name)

    @cached_property
    def in_place(self) -> bool:
        return bool(self.written) and self.written[0] is self.args[0] and not self.outs

    @property
    def outputs(self) -> list[Tensor]:
        """For an operation in place, they are known before it runs."""
        return self.written if self.in_place else list(tensors_in(self.result))

    @property
    def out(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_view(self) -> bool:
        """After the run: whether it only made another name for values that were there."""
        if self.written or not self.inputs:
            return False
        sources = [storage_of(tensor) for tensor in self.inputs]
        shared = [(s := storage_of(out)) is not None and s in sources for out in self.outputs]
        return all(shared) and (bool(shared) or self.name in _CHANGE_ONLY_THE_LAYOUT)

    @property
    def draws(self) -> bool:
        idle = self["dropout_p"] == 0 or self["train"] is False or self["training"] is False
        return torch.Tag.nondeterministic_seeded in self.op.tags and not idle


class Site(NamedTuple):
    root: nn.Module | None
    module: nn.Module | None
    file: str
    line: int

    def __str__(self) -> str:
        code = linecache.getline(self.file, self.line).strip()
        line = f"{Path(self.file).name}:{self.line}" + f": {code}" * bool(code)
        if self.root is None:
            return line
        name = next((n for n, m in self.root.named_modules() if m is self.module), "")
        kind = type(self.module).__name__
        return f"{name} ({kind}), {line}" if name else f"{kind}, {line}"


def current_site() -> Site:
    """The innermost module that is running, and the innermost line that is not torch's."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "_call_users_code":
        if not frame.f_code.co_filename.startswith(OURS):
            frames.append(frame)
        frame = frame.f_back
    methods = [f for f in frames if f.f_code.co_varnames[:1] == ("self",)]
    methods = [f for f in methods if isinstance(f.f_locals.get("self"), nn.Module)]
    users = [f for f in frames if not f.f_code.co_filename.startswith(TORCH)]
    if frame is None or not frames:
        return Site(None, None, "torch", 0)
    inner = (users or methods or frames)[0]
    root, module = (methods[i].f_locals["self"] if methods else None for i in (-1, 0))
    return Site(root, module, inner.f_code.co_filename, inner.f_lineno)
