"""`srlib.export`: a network as a file for other programs. The file appears only once their loader has matched it."""

import os
import re
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from srlib.errors import SrlibError
from srlib.networks.base import copy_of, is_built_in, require_scale, seeded
from srlib.networks.mfsr import BLOCK_GAIN, MFSR
from srlib.storage import replacing, require_writable
from srlib.weights.files import ModelLike, as_model
from srlib.weights.graphs import as_graph
from srlib.weights.wrappers import unwrapped

Loaded = Callable[[Tensor], Tensor]
ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
TRIED_SHAPES = ((1, 3, 71, 50), (3, 3, 19, 26), (1, 3, 32, 64))
TOLERANCE = 1e-4  # of white: a fortieth of an 8-bit level
GROWTH = 32  # of a dense block: spandrel knows no other, and it is BasicSR's default
BASICSR_LAYERS = {
    "conv1": "conv_first",
    "conv2": "conv_body",
    "upsample.0.conv": "conv_up1",
    "upsample.1.conv": "conv_up2",
    "conv3": "conv_hr",
    "conv4": "conv_last",
}


def export(model: ModelLike, path: str | os.PathLike[str]) -> Path:
    """Write any network as `.onnx`, with free batch, height and width, or a plain ESRGAN as BasicSR's `.pth`.

    The file is loaded and compared with the network before it gets its name. An existing file is never replaced.
    """
    path = Path(path).expanduser()
    write = {".onnx": _write_onnx, ".pth": _write_pth}.get(path.suffix.lower())
    if write is None:
        raise SrlibError(f"{path}: only .onnx and .pth files can be exported")
    if os.path.lexists(path):
        raise SrlibError(f"{path} exists; delete it, or choose another name")
    network = copy_of(unwrapped(as_model(model))).cpu().float().eval()
    require_writable(path.parent)
    with replacing(path, only_if_new=True) as aside, torch.no_grad(), seeded(0):
        write(network, aside)
    return path


def _write_onnx(network: nn.Module, path: Path) -> None:
    if not all(map(find_spec, ONNX_PACKAGES)):
        raise SrlibError(f"ONNX needs more packages: pip install {' '.join(ONNX_PACKAGES)}")
    from srlib.weights.onnx_files import loaded, traced

    graph = as_graph(network).eval()
    require_scale(lr := next(_trial_pictures()), network(lr.clone()))  # now, since tracing takes long
    content = traced(graph)
    _require_alike(network, loaded(content))
    path.write_bytes(content)


def _write_pth(network: Any, path: Path) -> None:
    import spandrel

    _require_plain_esrgan(network)
    config, tensors = network.config, {}
    for name, tensor in network.state_dict().items():
        layer, _, kind = name.rpartition(".")
        if dense := re.fullmatch(r"trunk\.(\d+)\.dense\.(\d)\.convs\.(\d)", layer):
            block, number, depth = map(int, dense.groups())
            tensors[f"body.{block}.rdb{number + 1}.conv{depth + 1}.{kind}"] = _grown(tensor, config.width, depth)
        else:
            tensors[f"{BASICSR_LAYERS[layer]}.{kind}"] = tensor
    if config.divide_trunk:
        tensors["conv_body.weight"] = tensors["conv_body.weight"] / BLOCK_GAIN**config.blocks
    with path.open("wb") as file:
        torch.save({"params": {name: tensor.contiguous() for name, tensor in tensors.items()}}, file)
    _require_alike(network, spandrel.ModelLoader().load_from_state_dict(torch.load(path)["params"]).model.eval())


def _require_plain_esrgan(network: Any) -> None:
    if not (is_built_in(network) and type(network.config) is MFSR) or network.config.refine or network.config.edge:
        raise SrlibError("a .pth holds only a plain ESRGAN, and this network is not one; export it as .onnx")
    if network.config.skip:
        raise SrlibError(
            "this ESRGAN adds the bicubic skip, which BasicSR's and spandrel's lack; "
            "export it as .onnx, or train one without the skip (--recipe paper)"
        )
    if network.config.width > 2 * GROWTH:
        raise SrlibError(f"spandrel loads no ESRGAN of ours that is over {2 * GROWTH} wide; export it as .onnx")


def _grown(tensor: Tensor, width: int, depth: int) -> Tensor:
    """A dense block's weight or bias, with zeros for the channels that a narrow block lacks."""

    def filled(part: Tensor, axis: int) -> Tensor:
        return F.pad(part.movedim(axis, -1), (0, GROWTH - part.shape[axis])).movedim(-1, axis)

    if tensor.ndim == 4:
        first, *later = tensor.split([width, *[width // 2] * depth], dim=1)
        tensor = torch.cat([first, *(filled(part, 1) for part in later)], dim=1)
    return tensor if depth == 4 else filled(tensor, 0)


def _require_alike(network: nn.Module, loaded: Loaded) -> None:
    for lr in _trial_pictures():
        wanted, found = require_scale(lr, network(lr.clone())), loaded(lr)
        if not wanted.isfinite().all():
            raise SrlibError("the network's output is not finite, so nothing was written")
        allowed = TOLERANCE * max(wanted.abs().max().item(), 1)
        if found.shape != wanted.shape or not torch.allclose(found, wanted, rtol=0, atol=allowed):
            raise SrlibError(
                f"the export differs from the network on a {tuple(lr.shape)} input, so nothing was written"
            )


def _trial_pictures() -> Iterator[Tensor]:
    """8-bit noise, dark to bright. It fades towards one side, so that an MMSR uses its smooth classes too."""
    for shape, level in zip(TRIED_SHAPES, (0.5, 0.1, 0.9), strict=True):
        noise = (torch.rand(shape) - 0.5) * torch.linspace(0, 1, shape[2])[:, None] ** 2
        yield ((level + noise).clamp(0, 1) * 255).round() / 255
