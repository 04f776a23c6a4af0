"""BasicSR's own models, set to one of our stages. As a command, BasicSR's own training script."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torchvision.transforms.functional
from torchvision.models import vgg

from srlib.networks import MFSR

# BasicSR 1.4.2 imports a module that torchvision has since removed.
sys.modules["torchvision.transforms.functional_tensor"] = torchvision.transforms.functional


def options(network: MFSR, stage: Any, device: torch.device) -> dict[str, Any]:
    loss = stage.loss
    adam = {"type": "Adam", "lr": stage.rate, "weight_decay": 0, "betas": [0.9, 0.99]}
    train = {
        "ema_decay": stage.ema,
        "optim_g": adam,
        "scheduler": {"type": "MultiStepLR", "milestones": [10**9], "gamma": 0.5},
        "total_iter": stage.steps,
        "pixel_opt": {"type": {"mse": "MSELoss", "l1": "L1Loss"}[loss.pixel_norm], "loss_weight": loss.pixel},
    }
    generator = {"type": "RRDBNet", "num_in_ch": 3, "num_out_ch": 3, "num_block": network.blocks}
    generator |= {"num_feat": network.width, "num_grow_ch": network.width // 2}
    found = {"name": "benchmark", "model_type": "SRModel", "scale": 4, "num_gpu": int(device.type == "cuda")}
    found |= {"is_train": True, "dist": False, "path": {}, "network_g": generator, "train": train}
    if loss.adversarial:
        found |= {
            "model_type": "ESRGANModel",
            "network_d": {"type": "Discriminator", "width": stage.discriminator_width},
        }
        train["optim_d"] = dict(adam)
        train["gan_opt"] = {"type": "GANLoss", "gan_type": "vanilla", "loss_weight": loss.adversarial}
        train["perceptual_opt"] = {"type": "PerceptualLoss", "layer_weights": {"conv5_3": 1}, "vgg_type": "vgg16"}
    return found


def build_model(network: MFSR, stage: Any, device: torch.device) -> Any:
    """With our discriminator and our copy of VGG16, so that both sides train the same networks."""
    from basicsr import models
    from basicsr.archs import vgg_arch
    from basicsr.utils import get_root_logger
    from basicsr.utils.registry import ARCH_REGISTRY

    from srlib.networks import Discriminator
    from srlib.weights.pretrained import pretrained_convs

    def vgg16(pretrained: bool) -> SimpleNamespace:
        features = vgg.make_layers(vgg.cfgs["D"])
        features.load_state_dict(pretrained_convs("vgg16"))
        return SimpleNamespace(features=features)

    get_root_logger().setLevel("ERROR")
    vgg_arch.vgg = SimpleNamespace(vgg16=vgg16)
    if "Discriminator" not in ARCH_REGISTRY:
        ARCH_REGISTRY.register(Discriminator)
    return models.build_model(options(network, stage, device))


def take_step(model: Any, lr: torch.Tensor, hr: torch.Tensor, step: int) -> None:
    """The body of BasicSR's training loop."""
    model.update_learning_rate(step + 1)
    model.feed_data({"lq": lr, "gt": hr})
    model.optimize_parameters(step + 1)


def write_job(network: MFSR, stage: Any, folder: Path) -> Path:
    """The options file for BasicSR's script, and its images as the 480-pixel pairs that it asks for."""
    import yaml
    from PIL import Image

    from srlib.data.pairs import read_pairs
    from srlib.data.sets import ImageSet

    for pair in read_pairs(ImageSet("embedded-train", crop=480)):
        for side in ("lr", "hr"):
            (folder / side).mkdir(parents=True, exist_ok=True)
            Image.fromarray(getattr(pair, side)).save(folder / side / f"{pair.name}.png")
    data = {"name": "photos", "type": "PairedImageDataset", "io_backend": {"type": "disk"}, "gt_size": 4 * stage.patch}
    data |= {"dataroot_gt": str(folder / "hr"), "dataroot_lq": str(folder / "lr"), "use_hflip": True, "use_rot": True}
    data |= {"batch_size_per_gpu": stage.batch, "num_worker_per_gpu": 0, "dataset_enlarge_ratio": 1000}
    job = options(network, stage, torch.device("cpu")) | {"datasets": {"train": data}, "manual_seed": 0}
    job["logger"] = {"print_freq": 100, "save_checkpoint_freq": 10**9, "use_tb_logger": False}
    (folder / "job.yml").write_text(yaml.safe_dump(job))
    return folder / "job.yml"


if __name__ == "__main__":
    from basicsr.train import train_pipeline

    train_pipeline(str(Path(sys.argv[-1]).parent))
