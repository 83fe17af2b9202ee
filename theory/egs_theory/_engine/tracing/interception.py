"""Follow Python's numbers into torch, and stop a value that leaves it by an unknown route.

A call that does not pass through an operation would freeze one run's number into the formula. So
only the calls listed here may answer with anything but tensors, or take a traced number.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from egs_theory._engine.formulas import expressions as ex
from egs_theory._engine.formulas import functions as fn
from egs_theory._engine.tracing.exits import Exits, is_scalar, shape_of
from egs_theory._engine.tracing.operations import COMPARISONS, is_float, tensors_in
from egs_theory._engine.tracing.recorder import Elements
from egs_theory._engine.tracing.rules.reductions import memberships
from egs_theory._engine.tracing.scalars import Scalar
from egs_theory._engine.tracing.tracer import Tracer

# These say nothing of a tensor's values or lengths, as do most of those that start with "is_".
_DESCRIBE = {
    *("dtype", "device", "layout", "ndim", "dim", "ndimension", "type", "element_size", "itemsize"),
    *("requires_grad", "retains_grad", "grad_fn", "output_nr", "get_device", "result_type"),
    *("names", "has_names", "hash", "_version", "_is_view", "register_hook", "grad_dtype"),
    *("_backward_hooks", "register_post_accumulate_grad_hook", "_has_compatible_shallow_copy_type"),
}
# These answer by way of an operation, where the answer becomes a branch.
_DECIDE = {"equal", "allclose", "is_nonzero", "contains", "index", "bool", "int", "item"}
_MEASURE = {
    *("shape", "size", "numel", "nelement", "len", "nbytes", "stride", "storage_offset"),
    *("is_contiguous", "is_same_size", "is_set_to"),
}
# To these, a number is the same as a tensor of no dimensions, in value and in gradient.
_TAKE_TENSORS_ALIKE = {
    *COMPARISONS - {"equal", "allclose"},
    *(
        f"{side}{name}"
        for name in ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow")
        for side in ("", "r", "i")
    ),
    *("subtract", "multiply", "divide", "true_divide", "floor_divide", "remainder", "fmod"),
    *("less", "less_equal", "greater", "greater_equal", "not_equal", "and", "or", "xor"),
    *("rand", "ror", "rxor", "where", "masked_fill", "index_fill", "fill", "lerp", "xlogy"),
    *("getitem", "setitem", "addcmul", "addcdiv", "broadcast_tensors", "linspace"),
}
# These hand a number to their rules as it is, so a float that means nothing else can stand for it.
_PASS_NUMBERS_ON = {"clamp", "clip", "clamp_min", "clamp_max", "leaky_relu", "softplus"}
_PASS_NUMBERS_ON |= {"softshrink", "hardshrink", "huber_loss", "smooth_l1_loss"}
# These read the tensors after their first directly, and not through an operation.
_READ_MEMORY = {"tensor_split", "quantile", "nanquantile", "_pack_padded_sequence"}
_WIDE = (torch.int64, torch.bool)
_FIRST_TOKEN = 0.5772156649015329
_SCALED = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
_TAKE_SIZES = {
    *("view", "reshape", "expand", "zeros", "ones", "empty", "full", "arange", "eye", "repeat"),
    *("new_zeros", "new_ones", "new_empty", "new_full", "one_hot", "layer_norm", "rms_norm"),
    *("broadcast_to", "rand", "randn", "topk", "getitem", "bincount"),
}


class Interception(TorchFunctionMode):
    def __init__(
        self,
        tracer: Tracer,
        namespaces: Sequence[dict[str, Any]] = (),
        asking_types: Sequence[dict[str, Any]] = (),
    ) -> None:
        super().__init__()
        self.tracer, self.recorder = tracer, tracer.recorder
        self.exits = Exits(tracer, namespaces, asking_types)
        self._entered: list[Any] = []
        self._tokens: dict[ex.Expr, float] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        self.recorder.interception, fuses = self, torch._C._get_mkldnn_enabled()
        try:
            torch._C._set_mkldnn_enabled(False)
            # Attention and recurrent layers then run in plain operations.
            with self.exits.installed(), sdpa_kernel(SDPBackend.MATH), self:
                yield
        finally:
            torch._C._set_mkldnn_enabled(fuses)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = _name_of(func), dict(kwargs or {})
        if self.tracer.busy:
            return func(*args, **options)
        result = self._call(func, name, list(args), options)
        if not _is_tensors(result) and not self._may_answer(name):
            tensors = tensors_in([args, options])
            if tensors and (self.recorder.axes or any(map(self.exits.tracks, tensors))):
                self.recorder.refuse(f"it takes a value out of torch with {name}")
        return result

    def _may_answer(self, name: str) -> bool:
        if name in _MEASURE:
            return not self.recorder.axes
        return name in _DESCRIBE or name in _DECIDE or name.startswith("is_")

    def _call(self, func: Any, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        if name == "scaled_dot_product_attention":
            return self._attention(func, args, options)
        if name.startswith("_foreach_"):
            return self._for_each(func.__name__.removeprefix("_foreach_"), args, options)
        if name == "deepcopy":
            return self._copied(*args)
        leaves = tree_leaves((args, options))
        self.tracer.reader.written.update(
            abs(leaf) for leaf in leaves if issubclass(type(leaf), float)
        )
        if name in _READ_MEMORY:
            settings = (v for t in tensors_in([args[1:], options]) for v in self.exits.read(t).flat)
            if not all(value.closed for value in settings):
                self.recorder.refuse(f"it gives {name} a setting that varies")
        if name in ("getitem", "setitem"):
            self._check_slices(args[1])
        if name in _TAKE_SIZES and any(map(is_scalar, leaves)):
            kept = {"full": 1, "new_full": 2}.get(name)
            args = [a if i == kept else tree_map(self._size, a) for i, a in enumerate(args)]
            options = {
                k: v if k == "fill_value" else tree_map(self._size, v) for k, v in options.items()
            }
            leaves = tree_leaves((args, options))
        if name == "one_hot" and (classes := options.get("num_classes", (*args, -1)[1])) > 0:
            return self._tensor_of(memberships(self.exits.read(args[0]), classes), torch.int64)
        if name in ("tensor", "as_tensor", "new_tensor", "scalar_tensor", "asarray"):
            data = options.get("data", args[-1] if args else None)
            if not isinstance(data, Tensor) and any(map(_is_traced, tree_leaves(data))):
                dtype = options.get("dtype") or (args[0].dtype if name == "new_tensor" else None)
                return self._assembled(data, dtype).requires_grad_(
                    bool(options.get("requires_grad"))
                )
        if name in _SCALED and _is_traced(options.get(_SCALED[name])) and len(args) > 1:
            args[1] = self.tensor(args[1]) * self.tensor(options.pop(_SCALED[name]))
        if name in ("full", "full_like", "new_full"):
            return self._filled(func, args, options)
        if any(map(is_scalar, leaves)):
            return self._with_numbers(func, name, args, options)
        return func(*args, **options)

    def _with_numbers(self, func: Any, name: str, args: list[Any], options: dict[str, Any]) -> Any:
        tensors = tensors_in([args, options])
        on_floats = all(tensor.is_floating_point() for tensor in tensors)
        if any(not t.is_floating_point() and t.dtype not in _WIDE for t in tensors):
            self.recorder.refuse("it mixes a Python number that varies with narrow integers")
        if name in _PASS_NUMBERS_ON and on_floats:
            convert = self._token
        elif name in _TAKE_TENSORS_ALIKE:
            convert = self.tensor
        elif isinstance(func, FunctionType) and func not in self._entered:
            self._entered.append(func)  # Its own calls of torch come back here, by way of Scalar.
            try:
                return func(*args, **options)
            finally:
                self._entered.pop()
        else:

            def convert(value: Any) -> Any:
                return self._plain(value, name) if is_scalar(value) else value

        args, options = tree_map(convert, (args, options))
        return func(*args, **options)

    def _plain(self, value: Scalar, name: str) -> Any:
        if value.expression.kind == "logical":
            return bool(value)
        if value.acts_as is int:
            return value.__index__()
        return self.tracer.plain(value.expression, f"it gives {name} a number that varies")

    def _token(self, value: Any) -> Any:
        if not is_scalar(value):
            return value
        number = fn.as_number(value.expression)
        token = self._tokens.setdefault(number, _FIRST_TOKEN * (1 + len(self._tokens)))
        self.recorder.meanings[token] = number
        return token

    def tensor(self, value: Any) -> Any:
        if not is_scalar(value):
            return value
        logical, whole = value.expression.kind == "logical", value.acts_as is int
        dtype = torch.bool if logical else torch.int64 if whole else torch.get_default_dtype()
        self.tracer.shadows.trust(value.expression)
        return self._tensor_of(np.asarray(value.expression, object), dtype)

    def _tensor_of(self, values: Elements, dtype: torch.dtype) -> Tensor:
        self.tracer.busy += 1
        try:
            return self.tracer.shadows.tensor(values, dtype)
        finally:
            self.tracer.busy -= 1

    def _for_each(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        """One tensor at a time, as torch does on a CPU."""
        name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
        for formal in ("scalar", "scalars", "other", "exponent", "weight", "weights"):
            arguments += [options.pop(formal)] if formal in options else []
        count = len(next(a for a in arguments if isinstance(a, list | tuple)))
        results = []
        for place in range(count):
            own = [a[place] if isinstance(a, list | tuple) else a for a in arguments]
            named = dict(options)
            if name.startswith("addc") and len(own) > 3:
                factor = own.pop()
                named["value"] = factor[place] if isinstance(factor, Tensor) else factor
            single = {"norm": torch.linalg.vector_norm, "pow": torch.pow}.get(name)
            if single is None and not hasattr(Tensor, name):
                self.recorder.refuse(f"it uses _foreach_{name}, which has no translation")
            single = single or getattr(Tensor, name)
            results.append(self._call(single, name.removesuffix("_"), own, named))
        return arguments[0] if name.endswith("_") else tuple(results)

    def _copied(self, tensor: Tensor, copies: dict[Any, Any]) -> Tensor:
        if not tensor.is_leaf:
            raise RuntimeError("Only the leaves of autograd's graph support deepcopy.")
        made = self.tracer.shadows.copy_of(tensor, copies).requires_grad_(tensor.requires_grad)
        made.grad = None if tensor.grad is None else self._copied(tensor.grad, copies)
        return made

    def _attention(self, func: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        """torch would take the root of the scale as a float, so it is applied here."""
        given = dict(zip(("query", "key", "value", "attn_mask"), arguments, strict=False)) | options
        # At infinities the fused kernel differs from these plain operations, but for a mask's −∞.
        for name in ("query", "key", "value"):
            self.recorder.require_finite(self.exits.read(given[name]).flat, "attention")
        mask = given.get("attn_mask")
        if mask is not None and is_float(mask):
            below = ex.every(ex.less(value, ex.INFINITY) for value in self.exits.read(mask).flat)
            self.recorder.limit(below, "attention's mask is +∞ or NaN")
        query = arguments.pop(0) if arguments else options.pop("query")
        scale = options.pop("scale", None)
        if scale is None:
            scale = Scalar(1 / ex.sqrt(self.recorder.length(shape_of(query)[-1])))
        elif type(scale) is float:
            self.tracer.reader.written.add(abs(scale))
        return func(query * self.tensor(scale), *arguments, **options, scale=1.0)

    def _filled(self, func: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        value = options.pop("fill_value") if "fill_value" in options else arguments.pop()
        if not _is_traced(value):
            return func(*arguments, fill_value=value, **options)
        value, wanted = self.tensor(value), options.pop("requires_grad", False)
        stand_in = False if value.dtype == torch.bool else 0.0 if value.is_floating_point() else 0
        made = func(*arguments, fill_value=stand_in, **options)
        return made.copy_(value.detach()).requires_grad_(wanted)

    def _assembled(self, data: Any, dtype: torch.dtype | None) -> Tensor:
        if isinstance(data, list | tuple):
            return torch.stack([self._assembled(item, dtype) for item in data])
        made = torch.as_tensor(self.tensor(data), dtype=dtype).detach().clone()
        return made.reshape(()) if isinstance(data, Tensor) else made

    def _size(self, value: Any) -> Any:
        value = self.exits.marker(value)
        return value.__index__() if is_scalar(value) and value.expression.kind == "whole" else value

    def _check_slices(self, index: Any) -> None:
        """At a marker length torch may skip ``x[:100]`` as if it took everything."""
        parts = index if isinstance(index, tuple) else (index,)
        stops = [part.stop for part in parts if isinstance(part, slice) and part.stop is not None]
        if self.recorder.axes and any(is_scalar(s) or s >= min(self.recorder.axes) for s in stops):
            self.recorder.refuse("it slices an axis of any size")


def _name_of(func: Any) -> str:
    """Without underscores for an operator or a change in place. A property has its own name."""
    name: str = getattr(func, "__name__", "")
    if name == "__get__":
        name = getattr(func.__self__, "__name__", None) or func.__self__.fget.__name__
    return name[2:-2] if name.startswith("__") else name.removesuffix("_")


def _is_traced(value: Any) -> bool:
    return is_scalar(value) or isinstance(value, Tensor)


def _is_tensors(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return all(map(_is_tensors, result))
    return result is None or result is NotImplemented or isinstance(result, Tensor)
