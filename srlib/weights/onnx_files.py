"""A module as the bytes of an ONNX file, whose input `lr` is N×3×H×W of any size, and those bytes as a function."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from srlib.errors import SrlibError

OPSET = 18
TRACED_SIZE = (83, 101)  # primes, so that a network which pads to a multiple does so in the graph
LARGEST_SIDE = 2**16  # a graph that holds up to here holds for any picture
LR = onnx.helper.make_tensor_value_info("lr", onnx.TensorProto.FLOAT, ["batch", 3, "height", "width"])
SR = onnx.helper.make_tensor_value_info("sr", onnx.TensorProto.FLOAT, ["batch", 3, "4*height", "4*width"])


def traced(module: nn.Module) -> bytes:
    pair = torch.rand(2, 3, *TRACED_SIZE)
    model = _trace(module, pair, {0: "batch", 2: "height", 3: "width"}, "lr", "sr")
    model.graph.output[0].CopyFrom(SR)  # in place of the formulas by which the exporter came to those sizes
    content = model.SerializeToString()
    return content if _takes_any_batch(loaded(content), pair) else _traced_one_by_one(module)


def _takes_any_batch(run: Callable[[Tensor], Tensor], pair: Tensor) -> bool:
    """SwinIR and its kin make a Python number of the batch's size. At another, their graph fails or is subtly off."""
    wanted = run(pair)[:1]
    try:
        found = run(pair[:1])
    except SrlibError:
        return False
    return found.shape == wanted.shape and torch.allclose(found, wanted, atol=1e-6)


def _traced_one_by_one(module: nn.Module) -> bytes:
    """A graph for one picture, in a loop over the batch."""
    one = nn.Sequential(nn.Unflatten(0, (1, 3)), module, nn.Flatten(0, 1)).eval()
    model = _trace(one, torch.rand(3, *TRACED_SIZE), {1: "height", 2: "width"}, "one_lr", "one_sr")
    loop = onnx.helper.make_node("Scan", ["lr"], ["sr"], body=model.graph, num_scan_inputs=1)
    model.graph.CopyFrom(onnx.helper.make_graph([loop], "one_by_one", [LR], [SR]))
    return model.SerializeToString()


def loaded(content: bytes) -> Callable[[Tensor], Tensor]:
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4  # its errors are raised too
    settings.intra_op_num_threads = torch.get_num_threads()
    with _in_one_line("onnxruntime cannot load the network's graph"):
        session = onnxruntime.InferenceSession(content, settings, ["CPUExecutionProvider"])

    def run(lr: Tensor) -> Tensor:
        with _in_one_line(f"the network's graph fails on a {tuple(lr.shape)} input"):
            return torch.from_numpy(session.run(None, {"lr": lr.numpy()})[0])

    return run


def _trace(module: nn.Module, example: Tensor, free_axes: dict[int, str], source: str, result: str) -> onnx.ModelProto:
    with _in_one_line("torch cannot write this network as a graph"), _quietly():
        program: Any = torch.onnx.export(
            module,
            (example,),
            input_names=[source],
            output_names=[result],
            dynamic_shapes=[free_axes],
            opset_version=OPSET,
            verbose=False,
        )
    for size, bounds in program.exported_program.range_constraints.items():
        if size.name.startswith("s") and bounds.upper < LARGEST_SIDE:  # "s" marks the input's own sizes
            raise SrlibError(f"the network's Python code takes another path above a size of {bounds.upper}")
    model = program.model_proto
    for node in model.graph.node:
        node.ClearField("metadata_props")  # tracebacks, with the paths of this machine
    return model


@contextmanager
def _in_one_line(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # another's network, the exporter and the runtime can each raise anything
        first: BaseException = error
        while first.__cause__:
            first = first.__cause__
        cause = str(first).strip().partition("\n")[0][:300] or type(first).__name__
        raise SrlibError(f"{failure}: {cause}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs, warns and prints pages about its own workings."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
