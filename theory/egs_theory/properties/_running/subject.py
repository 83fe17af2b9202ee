"""The function that a claim is about, with its example inputs."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import is_dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves_with_path, tree_unflatten

from egs_theory._engine import ClaimError
from egs_theory.properties._running.calls import is_plain, storage_of
from egs_theory.properties._running.rounding import Wide
from egs_theory.properties._running.state import State, reseed
from egs_theory.properties._running.watch import Proof, Watch

_P = TypeVar("_P", bound=Proof)


class Example:
    """A tensor, or a tuple or dict of them. Anything else in it is passed along as it is."""

    def __init__(self, x: Any) -> None:
        x = dict(x) if isinstance(x, Mapping) else x
        self._leaves, self._layout = tree_flatten(x)
        self.tensors = [leaf.detach().clone() for leaf in self._leaves if isinstance(leaf, Tensor)]
        if not self.tensors:
            raise ClaimError(f"x must be a tensor, or a tuple or dict of tensors, not {_kind(x)}.")
        if not all(is_plain(t) and t.numel() and not t.is_meta for t in self.tensors):
            raise ClaimError("Each example input must be a dense tensor with some values in it.")
        if any(tensor.is_complex() for tensor in self.tensors):
            raise ClaimError("Give a complex input as its real and imaginary parts.")
        paths = [path for path, leaf in tree_leaves_with_path(x) if isinstance(leaf, Tensor)]
        names = [str(getattr(path[-1], "key", "")) if path else "" for path in paths]
        self.masks = {n: name for n, name in enumerate(names) if name.endswith("mask")}

    def holding(self, tensors: list[Tensor]) -> Any:
        """The example's own form, around other tensors."""
        others = iter(tensors)
        leaves = [next(others) if isinstance(leaf, Tensor) else leaf for leaf in self._leaves]
        return tree_unflatten(leaves, self._layout)

    @property
    def scope(self) -> str:
        shapes = " and ".join(str(tuple(tensor.shape)) for tensor in self.tensors)
        return f"Proved for every input of shape {shapes}, with the present weights."


class Subject:
    """Each run gets copies of its inputs, and the model is put back as it was afterwards."""

    skips_other_objects = False
    wide = False  # Whether even a run without a watch is in float64
    gradients = False
    steady = False  # Whether dropout and its like are replaced by constants
    seed: int | None = None  # For other draws than those that the present random state gives
    earlier: Sequence[Tensor] = ()  # The inputs of a call that comes first, in the same run
    structure: Any = None  # The keys and the nesting of what the last call returned

    def __init__(self, function: Any, example: Example, mask: Tensor | None = None) -> None:
        self.function, self.example, self.mask = function, example, mask
        self.state = State(function)

    def first(self, watch: Watch) -> list[Tensor]:
        """Run the example. This must come first, since it shows what the function changes."""
        try:
            outputs = self.run(self.example.tensors, watch)
        except ClaimError:
            raise
        except Exception as error:
            outputs = self._unwatched()
            if isinstance(watch, Proof):
                watch.end(f"the code cannot be watched ({type(error).__name__})", here=False)
        self.epsilon = watch.epsilon or torch.finfo(torch.float32).eps
        self.leaves, self.draws = list(watch.leaves.values()), watch.draws
        return outputs

    def first_proof(self, make: Callable[[], _P]) -> tuple[_P, list[Tensor]]:
        """Gradients are off, to save memory. But code that asks gets the caller's own mode."""
        outputs = self.first(proof := make())
        if proof.asks_for_gradients and torch.is_grad_enabled():
            self.gradients = True
            outputs = self.first(proof := make())
        return proof, outputs

    def _unwatched(self) -> list[Tensor]:
        try:
            return self.run(self.example.tensors)
        except Exception as error:
            raise ClaimError(
                f"The function raises on the example: {type(error).__name__}: {error}"
            ) from error

    def run(self, inputs: list[Tensor], watch: Watch | None = None) -> list[Tensor]:
        """Without a watch, this is the user's code exactly as the user would run it."""
        watch = Wide() if watch is None and self.wide else watch
        if self.steady:
            watch = watch or Watch()
            watch.steady = True
        quiet = warnings.catch_warnings(action="ignore")
        mode = torch.enable_grad() if self.gradients else torch.no_grad()
        with torch.inference_mode(False), self.state.restored(), quiet, mode:
            if self.seed is not None:
                reseed(self.seed)
            copies, earlier = ([t.clone() for t in each] for each in (inputs, self.earlier))
            with nullcontext() if watch is None else watch.watching(self.state, copies + earlier):
                if earlier:
                    self.compute(earlier)
                outputs = self.compute(copies)
                # An output may lie in a buffer, which is about to be put back.
                outputs = [out if self._is_own(out, watch) else out.clone() for out in outputs]
        if watch is not None:
            watch.returned(outputs)
        return [output.detach() for output in outputs]

    def _is_own(self, output: Tensor, watch: Watch | None) -> bool:
        with torch._C.DisableTorchFunction():
            storage = storage_of(output)
        return not self.state.holds(storage) if watch is None else storage in watch.made

    def compute(self, inputs: list[Tensor]) -> list[Tensor]:
        mask = None if self.mask is None else self.mask.clone()
        args, kwargs = _arguments(self.function, self.example.holding(inputs), mask)
        result = _call_users_code(self.function, args, kwargs)
        outputs, self.structure = self.tensors_of(result), _structure(result)
        if not outputs:
            raise ClaimError("The function must return a tensor, or a tuple or dict of tensors.")
        return outputs

    def tensors_of(self, result: Any) -> list[Tensor]:
        if result is None or isinstance(result, Tensor):
            return [] if result is None else [result.to_dense() if result.is_sparse else result]
        if isinstance(result, Mapping):
            return self.tensors_of([result[key] for key in sorted(result, key=str)])
        if isinstance(result, list | tuple):
            return [tensor for item in result for tensor in self.tensors_of(item)]
        if is_dataclass(result):
            return self.tensors_of(vars(result))
        if isinstance(result, int | float | np.ndarray | np.generic):
            return [torch.tensor(result)]
        if self.skips_other_objects:
            return []
        raise ClaimError(
            f"The function returns {_kind(result)}. Return only the tensors that the claim is "
            "about, as in lambda ids: model(ids).logits."
        )


def _call_users_code(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)  # ``current_site`` looks no further out than this frame.


def _structure(result: Any) -> Any:
    """A list counts as a tuple, and a dataclass as a dict."""
    if isinstance(result, Mapping):
        return {key: _structure(result[key]) for key in result}
    if isinstance(result, list | tuple):
        return tuple(map(_structure, result))
    if is_dataclass(result):
        return _structure(vars(result))
    return None if result is None else "tensor"


def _arguments(function: Any, x: Any, mask: Tensor | None) -> tuple[Any, dict[str, Any]]:
    """A tuple or a dict is spread over the parameters, unless the function takes it whole."""
    rest = () if mask is None else (mask,)
    if not isinstance(x, tuple | list | dict):
        return (x, *rest), {}
    signature = None
    with suppress(TypeError, ValueError):
        signature = inspect.signature(
            function.forward if isinstance(function, nn.Module) else function
        )
    args, kwargs = ((), dict(x)) if isinstance(x, dict) else ((*x, *rest), {})
    if isinstance(x, dict) and rest:
        # The mask must reach a parameter by its name, since ``**kwargs`` would swallow it.
        free = [p for p in (signature.parameters.values() if signature else ()) if p.name not in x]
        free = [p for p in free if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        free = [p for p in free if "mask" in p.name] or [p for p in free if p.default is p.empty]
        if not free:
            raise ClaimError("The function needs a parameter for the mask, named like 'mask'.")
        kwargs[free[0].name] = mask
    try:
        if signature is not None:
            signature.bind(*args, **kwargs)
    except TypeError:
        return (x, *rest), {}
    return args, kwargs


def _kind(value: Any) -> str:
    return f"an object of type {type(value).__name__}"
