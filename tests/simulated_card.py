"""A GPU that computes on the CPU, so that unmodified code takes its `cuda` branches with real values.

    with Card("T4") as card:
        srlib.train(...)

Tensors stay plain CPU tensors, and a mark on the storage says "on the card". A function mode makes marked tensors
report `cuda:0` and refuse `.numpy()`. A dispatch mode passes the mark on, and raises where CUDA would: at a mix of
devices, at fused Adam on unequal strides, and at a wait for the card during a graph's capture. A graph is recorded
and replayed on fixed buffers, so Python values are frozen into it as on a real card. Convolutions round to TF32 where
cuDNN may. The "M2" is Apple's GPU: it reports `mps:0`, and has no float64.

It knows nothing of streams, speed, cuDNN's workspaces or non-determinism. It holds for the thread that enters it.
"""

import re
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_map_only

from srlib.devices import usable_cards

aten = torch.ops.aten
CPU = torch.device("cpu")
MODELS = {"V100": ((7, 0), 16), "T4": ((7, 5), 15), "H100": ((9, 0), 80), "M2": ((0, 0), 8)}  # capability and GiB
PIPS_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.bmm, aten.addmm}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}
# Of ATen/autocast_mode.h's float32 list for CUDA, what the CPU's autocast leaves alone.
FLOAT32_ON_CUDA = {"exp", "log", "rsqrt", "pow", "square", "softplus", "sum", "interpolate", "layer_norm", "softmax"}


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple | dict):
            found += tensors_in(*(value.values() if isinstance(value, dict) else value))
    return found


def is_on_card(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "on_card", False)


def to_tf32(tensor):
    return ((tensor.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@cache
def compiled(code):
    """A jiterator's function, whose one expression must read the same in Python as in C++."""
    arguments, expression = re.fullmatch(r"template <typename T> T \w+\((.*?)\) \{ return (.*); \}", code).groups()
    return eval(f"lambda {arguments.replace('T ', '')}: {expression}", {"T": float})


def launches_of(operation, args):
    """An operation on lists is one launch if they lie alike in memory and hold no numbers as tensors, or else many."""
    if "empty" in operation.__name__:
        return 0
    if operation.__name__.startswith("_foreach") and not lie_alike([one for one in args if tensors_in(one)[1:]]):
        return len(args[0])
    return 1


def lie_alike(lists):
    def layout(tensor):
        return tuple((stride, size) for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1)

    return all(len(set(map(layout, group))) == 1 for group in zip(*lists, strict=True))


class Card(ExitStack):
    """`counts` has the kernel launches and the waits, and `peak` the most bytes that tensors held."""

    def __init__(self, model="H100"):
        super().__init__()
        self.model, self.capability, self.memory = model, MODELS[model][0], MODELS[model][1] * 2**30
        self.device = torch.device("mps" if model == "M2" else "cuda", 0)
        self.counts, self.live, self.peak = Counter(), 0, 0
        self.ambient = False  # where the tensors go that torch makes inside an operation
        self.is_moving = False
        self.capture = None

    def __enter__(self):
        import torch._dynamo  # the optimisers import it, and it would look for a driver

        if self.device.type == "mps":
            self.enter_context(patch.object(torch.backends.mps, "is_available", lambda: True))
        else:
            self._stand_in_for_cuda()
        usable_cards.cache_clear()
        self.callback(usable_cards.cache_clear)
        self.enter_context(Appearance(self))
        self.enter_context(Kernels(self))
        return self

    def _stand_in_for_cuda(self):
        stand_ins = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "set_device": lambda device: None,
            "get_arch_list": lambda: PIPS_ARCHITECTURES,
            "get_device_name": lambda device=None: f"simulated {self.model}",
            "get_device_capability": lambda device=None: self.capability,
            "get_device_properties": lambda device=None: SimpleNamespace(total_memory=self.memory),
            "mem_get_info": lambda device=None: (self.memory - self.live, self.memory),
            "synchronize": lambda device=None: self.wait("synchronize"),
            "get_sync_debug_mode": lambda: 0,
            "set_sync_debug_mode": lambda mode: None,
            "get_rng_state": lambda device=None: torch.get_rng_state(),
            "set_rng_state": lambda state, device=None: None,
            "manual_seed_all": lambda seed: None,
            "is_current_stream_capturing": lambda: self.capture is not None,
            "Stream": lambda device=None: "a stream",
            "stream": lambda stream: nullcontext(),
            "CUDAGraph": lambda: Graph(self),
            "graph": lambda graph, **_: graph.capturing(),
        }
        autocast, is_autocast_enabled = torch.autocast, torch.is_autocast_enabled
        group = torch._C._group_tensors_by_device_and_dtype

        def group_by_apparent_device(*args):  # C++ would tell the optimisers where the tensors really are
            return {(tensors_in(found)[0].device, dtype): found for (_, dtype), found in group(*args).items()}

        for stand_in in (
            patch.multiple(torch.cuda, **stand_ins),
            patch.object(torch.accelerator, "current_stream", lambda: SimpleNamespace(is_capturing=lambda: False)),
            patch.object(torch._C, "_group_tensors_by_device_and_dtype", group_by_apparent_device),
            patch.object(torch._C, "_cuda_jiterator_compile_and_launch_kernel", self._launch, create=True),
            patch.object(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)),
            patch.object(torch, "is_autocast_enabled", lambda _=None: is_autocast_enabled("cpu")),
        ):
            self.enter_context(stand_in)

    def _launch(self, code, name, by_reference, outputs, tensors, scalars):
        """One launch, which computes in float32."""
        if len({tensor.dtype for tensor in tensors}) > 1 or not all(map(is_on_card, tensors)):
            raise RuntimeError(f"{name} takes tensors of one type, on the card")
        launches, peak = self.counts["launches"], self.peak
        with torch.no_grad():
            result = compiled(code)(*(tensor.float() for tensor in tensors)).to(tensors[0].dtype)
        self.counts["launches"], self.peak = launches + 1, max(peak, self.live)
        return result

    def mark(self, result):
        with torch._C.DisableTorchFunction():
            for tensor in tensors_in(result):
                if not tensor.is_meta and not hasattr(storage := tensor.untyped_storage(), "on_card"):
                    storage.on_card = True
                    self.live += storage.nbytes()
                    self.peak = max(self.peak, self.live)
                    weakref.finalize(storage, self._free, storage.nbytes())
        return result

    def _free(self, size):
        self.live -= size

    def wait(self, cause):
        self.counts["waits"] += 1
        if self.capture:
            raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({cause})")

    @contextmanager
    def placing(self, on_card, is_moving=False):
        before, self.ambient, self.is_moving = (self.ambient, self.is_moving), on_card, is_moving or self.is_moving
        try:
            yield
        finally:
            self.ambient, self.is_moving = before

    def move(self, tensor, on_card, **options):
        if is_on_card(tensor) == on_card:
            with self.placing(on_card):
                return tensor.to(**options)
        self.wait("a copy between the host and the card")
        with self.placing(on_card, is_moving=True):
            return tensor.to(**options | {"copy": True})

    def compute(self, operation, args, kwargs):
        """Tensor cores add up in float32, which also spares a CPU its slow 16-bit convolutions."""
        if self.device.type == "mps" and any(tensor.dtype == torch.float64 for tensor in tensors_in(args)):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        if operation.overloadpacket not in PRODUCTS:
            return operation(*args, **kwargs)
        dtype = args[0].dtype
        if dtype in (torch.float16, torch.bfloat16):
            result = operation(*tree_map_only(Tensor, Tensor.float, args), **kwargs)
            return tree_map_only(Tensor, lambda tensor: tensor.to(dtype), result)
        may_round = self.capability >= (8, 0) and torch.backends.cudnn.conv.fp32_precision == "tf32"
        if may_round and dtype == torch.float32 and operation is aten.convolution.default:
            args = (*(torch.empty_like(t).copy_(to_tf32(t)) for t in args[:2]), *args[2:])
        return operation(*args, **kwargs)


class Appearance(TorchFunctionMode):
    """What Python sees."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_function__(self, function, types, args=(), kwargs=None):
        card, kwargs, name = self.card, kwargs or {}, getattr(function, "__name__", "")
        on_card = any(map(is_on_card, tensors_in(args, kwargs)))
        if name == "__get__":
            answers = {"device": card.device, f"is_{card.device.type}": True, "is_cpu": False} if on_card else {}
            found = answers.get(getattr(function.__self__, "__name__", ""))
            return function(*args) if found is None else found
        if name in ("device", "_parse_to", "_has_compatible_shallow_copy_type", "__set__"):
            return function(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._to(*args, **kwargs) if name in ("to", "type_as") else card.move(args[0], name == "cuda")
        if name in ("numpy", "__array__", "tolist") and on_card:
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
            return function(card.move(args[0], False), *args[1:], **kwargs)
        if name in ("__deepcopy__", "__reduce_ex__"):
            with card.placing(on_card, is_moving=True):
                result = function(*args, **kwargs)
            return card.mark(result) if on_card and name == "__deepcopy__" else result
        if kwargs.get("device") is not None and torch.device(kwargs["device"]).type != "meta":
            on_card, kwargs = torch.device(kwargs["device"]).type == card.device.type, kwargs | {"device": CPU}
            if name in ("tensor", "as_tensor"):
                return card.move(function(*args, **kwargs), on_card)
            with card.placing(on_card, is_moving=True):
                return function(*args, **kwargs)
        if on_card and name in FLOAT32_ON_CUDA and torch.is_autocast_enabled("cpu") and args[0].is_floating_point():
            args = (args[0].float(), *args[1:])
        with card.placing(on_card):
            return function(*args, **kwargs)

    def _to(self, tensor, *args, copy=False, **kwargs):
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and device.type == "meta":
            return tensor.to(*args, **kwargs)
        like = args[0] if args and isinstance(args[0], Tensor) else tensor if device is None else None
        on_card = device.type == self.card.device.type if like is None else is_on_card(like)
        options = {"dtype": dtype or tensor.dtype, "copy": copy, "memory_format": layout or torch.preserve_format}
        return self.card.move(tensor, on_card, **options)


class Kernels(TorchDispatchMode):
    """What every operation does, those of a backward pass too."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(operation, args, kwargs or {})

    def _run(self, operation, args, kwargs):
        card, inputs = self.card, tensors_in(args, kwargs)
        on_card = card.ambient if card.is_moving or not inputs else self._place(operation, args, inputs)
        if not on_card or (operation.is_view and not is_on_card(inputs[0])):
            return operation(*args, **kwargs)
        if operation.is_view:  # or a copy, if it is `to` in inference mode
            return card.mark(operation(*args, **kwargs))
        if operation.overloadpacket in WAITING:
            card.wait(operation)
        if operation.overloadpacket is aten._fused_adam_ and not lie_alike(args[:4]):
            raise RuntimeError("params, grads, exp_avgs, and exp_avg_sqs must have the same layout")
        card.counts["launches"] += launches_of(operation, args)
        with card.capture.recording(operation, args, kwargs) if card.capture else nullcontext([]) as outputs:
            outputs.append(card.compute(operation, args, kwargs))
        return outputs[0] if operation._schema.is_mutable else card.mark(outputs[0])

    def _place(self, operation, args, inputs):
        places = [is_on_card(tensor) for tensor in inputs]
        if all(places) or not any(places):
            return places[0]
        if operation is aten.copy_.default:
            self.card.wait("a copy between the host and the card")
            return places[0]
        strays = [t for t, place in zip(inputs, places, strict=True) if not place and t.ndim and t.numel()]
        if operation.overloadpacket in INDEXING and places[0]:  # a card's tensor takes the host's indices
            self.card.wait("indices on the host")
            strays = [t for t in strays if t.is_floating_point()]
        if strays or (operation._schema.is_mutable and not places[0]):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({operation})")
        return True


class Graph:
    """A capture runs the work in order to learn its buffers, and then undoes it."""

    def __init__(self, card):
        self.card, self.steps, self.before = card, [], {}

    @contextmanager
    def capturing(self):
        self.card.capture = self
        try:
            yield
        finally:
            self.card.capture = None
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                for storage, content in filter(None, self.before.values()):
                    storage.copy_(content)
            self.before.clear()

    @contextmanager
    def recording(self, operation, args, kwargs):
        for tensor in tensors_in(args, kwargs):
            if id(storage := tensor.untyped_storage()) not in self.before and is_on_card(tensor):
                self.before[id(storage)] = storage, storage.clone()
        frozen = tree_map_only(Tensor, lambda t: t.detach() if is_on_card(t) else t.clone(), (args, kwargs))
        yield (outputs := [])
        results = [] if operation._schema.is_mutable else [tensor.detach() for tensor in tensors_in(outputs)]
        for tensor in results:
            self.before.setdefault(id(tensor.untyped_storage()), None)
        if torch.Tag.inplace_view not in operation.tags:
            self.steps.append((operation, *frozen, results))

    def replay(self):
        self.card.counts["replays"] += 1
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, args, kwargs, results in self.steps:
                fresh = tensors_in(self.card.compute(operation, args, kwargs))
                for result, value in zip(results, fresh, strict=False):
                    result.copy_(value)
