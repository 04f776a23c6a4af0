"""Other people's checkpoints, recognised by spandrel."""

from pathlib import Path

import safetensors.torch
import spandrel
import torch
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.errors import SrlibError
from srlib.networks.layers import build
from srlib.networks.mfsr import MFSR


class Foreign(nn.Module):
    """A spandrel model as an ordinary module. Its descriptor pads the input to the sizes that it needs."""

    def __init__(self, descriptor: spandrel.ImageModelDescriptor) -> None:
        super().__init__()
        self.descriptor = descriptor
        self.network = descriptor.model

    def forward(self, image: Tensor) -> Tensor:
        return self.descriptor(image.contiguous())


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The state dict in a safetensors file or a weights-only pickle."""
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    try:
        stored = safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        return spandrel.canonicalize_state_dict(stored)
    except Exception:  # a damaged pickle can raise anything
        raise SrlibError(f"{path}: not a whole safetensors file, nor a pickle of weights alone") from None


def load_foreign(path: Path) -> nn.Module:
    tensors = read_tensors(path)
    try:
        descriptor = spandrel.ModelLoader().load_from_state_dict(tensors)
    except (spandrel.UnsupportedModelError, RuntimeError, KeyError):
        raise SrlibError(f"{path}: holds no network that srlib or spandrel knows") from None
    shape = (descriptor.scale, descriptor.input_channels, descriptor.output_channels)
    if shape != (SCALE, 3, 3) or not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise SrlibError("{}: a ×{} model from {} channels to {}, not a ×4 RGB model".format(path, *shape))
    return _as_our_esrgan(descriptor) or Foreign(descriptor)


def _as_our_esrgan(descriptor: spandrel.ImageModelDescriptor) -> nn.Module | None:
    """A standard ESRGAN has our layers in our order. Its variants differ in some tensor's shape."""
    if descriptor.architecture.id != "ESRGAN":
        return None
    theirs = list(descriptor.model.state_dict().values())
    blocks = max((len(theirs) - 12) // 30, 1)  # 30 tensors a block, and 12 around the trunk
    ours = build(MFSR(blocks, width=len(theirs[0])), seed=0)
    if [tensor.shape for tensor in theirs] != [tensor.shape for tensor in ours.state_dict().values()]:
        return None
    ours.load_state_dict(dict(zip(ours.state_dict(), theirs, strict=True)))
    return ours
