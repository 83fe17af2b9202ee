"""Watches every operation of a run. A :class:`Proof` also notices what it cannot follow."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any
from weakref import WeakSet, ref

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator
from torch.overrides import TorchFunctionMode

from egs_theory._engine.tracing.operations import Mode
from egs_theory.properties._running.calls import (
    FILLED,
    TORCH,
    UNINITIALISED,
    Call,
    Site,
    current_site,
    is_plain,
    storage_of,
    tensors_in,
    unwrapped,
    words,
)
from egs_theory.properties._running.state import State, other_randomness
from egs_theory.properties._running.steps import in_steps, is_flex_attention
from egs_theory.properties._running.unseen import errors_are_caught, may_be_refused, scripts_read


class Watch(Mode):
    """Saves what the run overwrites, and knows which memory the inputs may have reached."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.made: WeakSet[Any] = WeakSet()
        self.varying: WeakSet[Any] = WeakSet()
        self.found: dict[int, ref[Any]] = {}  # Memory that the run used and did not make
        self.leaves: dict[int, Tensor] = {}  # Those tensors in it that ask for a gradient
        self.epsilon = 0.0  # That of the coarsest type in which the run computed
        self.draws = False
        self.steady = False  # Whether draws are replaced by constants

    @contextmanager
    def watching(self, state: State, inputs: list[Tensor]) -> Iterator[None]:
        self.state = state
        self.made.update(tensor.untyped_storage() for tensor in inputs)
        self.varying.update(self.made)
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            hook = torch.nn.modules.module.register_module_forward_pre_hook(self._save)
            stack.callback(hook.remove)
            with self:
                yield

    def _save(self, module: torch.nn.Module, _: Any) -> None:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self.state.save_module(module)

    def varies(self, tensor: Tensor) -> bool:
        return storage_of(tensor) in self.varying

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(op, HigherOrderOperator):
            if not is_flex_attention(op):
                raise NotImplementedError(op.name())
            with self:
                return in_steps(op, args, kwargs or {})
        with torch._C.DisableTorchFunction():
            if _is_composite(op):  # These come here whole only when autograd is bypassed.
                with self:
                    return op.decompose(*args, **kwargs or {})
            if op.namespace == "prims":  # Torch's decompositions use these.
                with self:
                    return op.impl_aten(*args, **kwargs or {})
            call = Call(op, args, kwargs or {})
            self._save_before(call)
            self.handle(call)
            return call.result

    def _save_before(self, call: Call) -> None:
        for tensor in call.inputs:
            storage = storage_of(tensor)
            if storage is None or storage in self.made:
                continue
            if call.name == "lift_fresh":  # It was made from a list or an array.
                self.made.add(storage)
                continue
            self.found[id(ref(storage))] = ref(storage)
            if tensor.requires_grad and tensor.is_leaf:
                self.leaves[id(tensor)] = tensor
                self.state.save_tensor(tensor)
        for tensor in call.written:
            if storage_of(tensor) not in self.made:
                self.state.save_values(tensor)
        if call["generator"] is not None:
            self.state.save_generator(call["generator"])

    def handle(self, call: Call) -> None:
        call.result = self.compute(call)
        if self.steady and call.draws:
            _steady(call)
        self.draws |= call.draws
        if call.is_view:
            return
        varies = self.touches(call)
        known = [storage_of(tensor) for tensor in (*call.inputs, *call.written)]
        for tensor in *call.outputs, *call.written:
            if (storage := storage_of(tensor)) is None:
                continue
            if storage not in known:
                self.made.add(storage)
            if varies:
                self.varying.add(storage)
                if tensor.is_floating_point():
                    self.epsilon = max(self.epsilon, torch.finfo(tensor.dtype).eps)

    def touches(self, call: Call) -> bool:
        """Whether the result may differ from one run to the next."""
        if call.draws or call.name in UNINITIALISED:
            return True
        tensors = call.written if call.name in FILLED else (*call.inputs, *call.written)
        return any(storage_of(tensor) in self.varying for tensor in tensors)

    def compute(self, call: Call) -> Any:
        return call.op(*call.args, **call.kwargs)

    def returned(self, outputs: list[Tensor]) -> None:
        """Called with what the function returned, once the state has been put back."""


def _steady(call: Call) -> None:
    """Overwrite the result with one in which every element drew alike."""
    name, out = call.name.removesuffix("_like"), call.out
    if name in ("native_dropout", "poisson", "_standard_gamma"):
        out.copy_(call.args[0])
    elif name == "rrelu_with_noise":
        out.clamp_(min=0)
    elif name == "bernoulli" and call.in_place:
        out.fill_(1)
    elif name in ("rand", "randn", "uniform", "exponential") or (
        name == "normal" and call.in_place
    ):
        out.fill_(0.5)


@cache
def _is_composite(op: Any) -> bool:
    """Whether it has no kernel of its own, and only calls other operations."""
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    known = op.namespace == "aten" and torch._C._dispatch_has_kernel(op.name())
    return known and has("CompositeImplicitAutograd") and not (has("CPU") or has("CUDA"))


class Unfollowed(Exception):
    """A proof cannot go on. The message says what the code does."""


class Proof(Watch):
    """One run speaks for all inputs only if they could not have changed which operations ran.

    ``ended`` says why this one does not. The run itself always goes on to its end.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ended: str | None = None
        self.site: Site | None = None
        self.compiled = self.scripted = False
        self.function: str | None = None  # The torch function that Python is calling
        self.asks_for_gradients = False  # Whether the code asks if they are on
        self.read: set[int] = set()  # The tensors that operations got in the present torch call

    def end(self, reason: str, *, here: bool = True) -> None:
        if self.ended is None:
            self.ended, self.site = reason, current_site() if here else None

    @contextmanager
    def watching(self, state: State, inputs: list[Tensor]) -> Iterator[None]:
        before, profiled = other_randomness(), sys.getprofile() is not None
        with super().watching(state, inputs), _PythonGuard(self), scripts_read(self._script):
            try:
                if not profiled:
                    sys.setprofile(self._notice)
                yield
            finally:
                if not profiled:
                    sys.setprofile(None)
        if other_randomness() != before or state.drew_privately():
            self.end("the code draws random numbers outside torch", here=False)

    def _script(self, graph: str) -> None:
        self.scripted = True
        if "prim::tolist" in graph:  # It is no operation.
            self.end("TorchScript reads a tensor by tolist")

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        """A C++ extension can read a tensor's memory with no word to torch."""
        if event == "c_call":
            holder = type(function.__self__).__name__
            if holder == "PyCapsule" or holder.startswith("pybind11"):
                if str(function.__module__).partition(".")[0] not in ("torch", "None"):
                    self.end(f"the code calls {function.__name__}, a compiled extension")
            elif function.__name__ == "is_grad_enabled":
                self.asks_for_gradients |= not frame.f_code.co_filename.startswith(TORCH)
            elif function.__name__ == "_to_dlpack":
                self.end("a tensor leaves torch through DLPack")
        elif event == "call" and frame.f_code.co_name == "compile_wrapper":
            self.compiled = True

    def handle(self, call: Call) -> None:
        self.read.update(map(id, call.inputs))
        if self.ended is None and not self.touches(call):
            return super().handle(call)
        self._guarded(self._before, call)
        super().handle(call)
        return self._guarded(self._after, call)

    def _guarded(self, step: Any, call: Call) -> None:
        if self.ended is None:
            try:
                step(call)
            except Unfollowed as reason:
                self.end(str(reason))
            except Exception as error:
                self.end(f"the rule for {call.name} does not cover this call ({error})")

    def _before(self, call: Call) -> None:
        if not all(map(is_plain, call.inputs)):
            raise Unfollowed(f"{call.name} is given a sparse, nested, quantised or wrapped tensor")
        if self._any_varies(_deciding_the_shape(call)):
            raise Unfollowed(f"the shape that {call.name} returns depends on the inputs")
        if may_be_refused(call) and errors_are_caught() and self._any_varies(call.inputs):
            raise Unfollowed(f"the inputs may decide whether {call.name} raises, inside a try")
        self.before(call)

    def _after(self, call: Call) -> None:
        if not all(map(is_plain, call.outputs)):
            raise Unfollowed(f"{call.name} makes a sparse, nested, quantised or wrapped tensor")
        if not _only_tensors(call.result) and self._any_varies(call.inputs[call.name in _ASK :]):
            raise Unfollowed("a value that depends on the inputs reaches Python")
        if not all(tensor.untyped_storage().resizable() for tensor in call.written):
            raise Unfollowed(f"{call.name} writes to memory that is shared outside torch")
        if not call.is_view and (call.outputs or call.written):
            self.after(call)

    def _any_varies(self, tensors: Iterable[Tensor]) -> bool:
        return any(map(self.varies, tensors))

    def before(self, call: Call) -> None:
        """Called for each operation that the inputs may have reached, before it runs."""

    def after(self, call: Call) -> None:
        """The same once it has run, but not for a view."""

    def called(self, name: str, arguments: Any, result: Any) -> None:
        """Called for each torch function or attribute that Python has used."""

    def returned(self, outputs: list[Tensor]) -> None:
        # What was there before the run is still there after it.
        vanished = any(storage() is None for storage in self.found.values())
        if vanished or not all(storage_of(output) in self.made for output in outputs):
            self.end("a tensor is made out of sight, as in another thread", here=False)


def _deciding_the_shape(call: Call) -> list[Tensor]:
    if call.name == "index":
        return [i for i in tensors_in(call["indices"]) if i.dtype in (torch.bool, torch.uint8)]
    if call.name == "_pack_padded_sequence":
        return [call["lengths"]]
    if call.name == "masked_select":
        return [call["mask"]]
    if torch.Tag.dynamic_output_shape in call.op.tags or call.op.namespace != "aten":
        return call.inputs
    return []


def _only_tensors(result: Any) -> bool:
    if isinstance(result, list | tuple):
        return all(map(_only_tensors, result))
    return result is None or isinstance(result, Tensor)


# All that Python may learn of a tensor without ending a proof, beside the flags named "is_...".
_METADATA = words(
    """shape size dim ndim ndimension numel nelement __len__ dtype type device get_device layout
    stride storage_offset element_size itemsize nbytes names requires_grad requires_grad_ grad
    grad_fn data _base _version __hash__ result_type register_hook retain_grad to type_as view_as
    expand_as reshape_as"""
)
_ASK = {"_nested_tensor_from_mask_left_aligned"}  # Of its first tensor it reads only the shape.


class _PythonGuard(TorchFunctionMode):
    """Catches the ways of reading a tensor that are not operations, such as ``tolist``."""

    def __init__(self, proof: Proof) -> None:
        super().__init__()
        self.proof = proof

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if name in ("backward", "grad"):  # Autograd would run Python code past this guard.
            self.proof.end("the code runs a backward pass of its own")
        if name in ("__get__", "__set__"):
            name = getattr(func.__self__, "__name__", "")
        if is_flex_attention(func):
            with self:  # It runs functions of the user's.
                return in_steps(func, args, kwargs)
        if self.proof.ended:
            return func(*args, **kwargs)
        harmless = name in _METADATA or (name[:3] == "is_" and name != "is_nonzero")
        self.proof.function = name
        result = func(*args, **kwargs) if harmless else self._call(func, name, args, kwargs)
        self.proof.function = None
        self.proof.called(name, (args, kwargs), result)
        return result

    def _call(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        given = [t for t in tensors_in((args, kwargs)) if storage_of(t) in self.proof.varying]
        self.proof.read.clear()
        result = in_steps(func, args, kwargs)
        with torch._C._DisableTorchDispatch():
            if _only_tensors(result) or name in _ASK:
                # A call that changes nothing may hand its argument back unread, unlike ``apply_``.
                unread = () if name.endswith("_") else map(id, tensors_in(result))
                accounted = self.proof.read.union(unread)
                given = [t for t in given if accounted.isdisjoint([id(t), id(unwrapped(t))])]
            if any(map(self.proof.varies, given)):
                self.proof.end(f"a value that depends on the inputs reaches Python, by {name}")
        return result
