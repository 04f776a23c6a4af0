"""Other people's checkpoints: a standard ESRGAN becomes ours, and spandrel recognises the rest."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from srlib.data.resize import SCALE
from srlib.errors import SrlibError
from srlib.networks.layers import build_blank
from srlib.networks.mfsr import MFSR

WRAPPERS = ("params_ema", "params", "state_dict", "model_state_dict", "model", "net")
# Our name for each ESRGAN layer, and its names in the first release, in the second, and in BasicSR.
ESRGAN_LAYERS = {
    "conv1": r"model\.0|conv_first",
    "conv2": r"model\.1\.sub\.\d+|trunk_conv|conv_body",
    "upsample.0.conv": r"model\.3|upconv1|conv_up1",
    "upsample.1.conv": r"model\.6|upconv2|conv_up2",
    "conv3": r"model\.8|HRconv|conv_hr",
    "conv4": r"model\.10|conv_last",
}
ESRGAN_DENSE_LAYER = r"(?:model\.1\.sub|RRDB_trunk|body)\.(\d+)\.(?:RDB|rdb)(\d)\.conv(\d)(?:\.0)?"


class Foreign(nn.Module):
    """A spandrel model as an ordinary module. Its descriptor pads the input to the sizes that it needs."""

    def __init__(self, descriptor: Any) -> None:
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
        stored: Any = (
            safetensors.torch.load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        )
        stored = next((stored[name] for name in WRAPPERS if isinstance(stored.get(name), dict)), stored)
        return {name.removeprefix("module."): tensor for name, tensor in stored.items()}
    except Exception:  # a damaged pickle can raise anything
        raise SrlibError(f"{path}: not a whole safetensors file, nor a pickle of weights alone") from None


def load_foreign(path: Path) -> nn.Module:
    tensors = read_tensors(path)
    if (esrgan := _as_our_esrgan(tensors)) is not None:  # first, because importing spandrel takes seconds
        return esrgan
    import spandrel

    try:
        descriptor = spandrel.ModelLoader().load_from_state_dict(tensors)
    except (spandrel.UnsupportedModelError, RuntimeError, KeyError, ValueError):
        raise SrlibError(f"{path}: holds no network that srlib or spandrel knows") from None
    shape = (descriptor.scale, descriptor.input_channels, descriptor.output_channels)
    if shape != (SCALE, 3, 3) or not isinstance(descriptor, spandrel.ImageModelDescriptor):
        raise SrlibError("{}: a ×{} model from {} channels to {}, not a ×4 RGB model".format(path, *shape))
    return Foreign(descriptor)


def _as_our_esrgan(tensors: dict[str, Tensor]) -> nn.Module | None:
    """None unless every tensor has a place in our ESRGAN, and fills it. Variants differ in some name or shape."""
    renamed = {_our_name(name): tensor for name, tensor in tensors.items()}
    blocks = (len(renamed) - 12) // 30  # 30 tensors a block, and 12 around the trunk
    if blocks < 1 or "conv1.bias" not in renamed or len(renamed) < len(tensors):
        return None
    ours = build_blank(MFSR(blocks, width=len(renamed["conv1.bias"])))
    if {name: t.shape for name, t in renamed.items()} != {name: t.shape for name, t in ours.state_dict().items()}:
        return None
    ours.load_state_dict(renamed)
    return ours


def _our_name(name: str) -> str:
    layer, _, kind = name.rpartition(".")
    if dense := re.fullmatch(ESRGAN_DENSE_LAYER, layer):
        return f"trunk.{dense[1]}.dense.{int(dense[2]) - 1}.convs.{int(dense[3]) - 1}.{kind}"
    return next((f"{ours}.{kind}" for ours, theirs in ESRGAN_LAYERS.items() if re.fullmatch(theirs, layer)), "")
