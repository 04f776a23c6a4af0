"""The `srlib` command."""

import argparse
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import srlib
from srlib.errors import SrlibError, SrlibWarning

MODELS = "amfsr-lite, amfsr-lite-psnr, bicubic, or a weights file"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    with warnings.catch_warnings():
        _show_our_warnings_as_lines()
        return guarded("srlib", lambda: arguments.run(arguments))


def guarded(program: str, command: Callable[[], int]) -> int:
    """Turn a mistake in use into its message and an exit status, with no traceback.

    A command that knows what an interrupt leaves behind says so as the `KeyboardInterrupt`'s message.
    """
    try:
        return command()
    except (SrlibError, OSError) as error:
        for line in str(error).splitlines():
            print(f"{program}: {line}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        from srlib.devices import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        print(f"{program}: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        kept = str(interrupt) or "run the same command again to go on"
        print(f"{program}: interrupted; {kept}", file=sys.stderr)
        return 130


def _show_our_warnings_as_lines() -> None:
    as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, SrlibWarning):
            print(f"srlib: {message}", file=sys.stderr)
        else:
            as_usual(message, category, *place, **more)

    warnings.showwarning = show  # type: ignore[assignment]


class _Once(argparse.Action):
    """For an option whose first value would otherwise be dropped in silence."""

    def __call__(self, parser: argparse.ArgumentParser, found: Any, value: Any, option: str | None = None) -> None:
        if getattr(found, self.dest) is not None:
            parser.exit(1, f"srlib: {option} was given twice, and takes one value\n")
        setattr(found, self.dest, value)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="srlib", description="×4 super-resolution: upscale, evaluate, train.")
    parser.add_argument("--version", action="version", version=srlib.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    upscale = commands.add_parser("upscale", help="enlarge images four times")
    upscale.set_defaults(run=_upscale)
    upscale.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    upscale.add_argument(
        "-o",
        "--out",
        required=True,
        action=_Once,
        metavar="DIR|FILE",
        help="a folder, which gets <stem>.png for each; or a .png or .jpg file",
    )
    upscale.add_argument(
        "--model", action="append", metavar="NAME|FILE", help=f"{MODELS}; default amfsr-lite; may be repeated"
    )
    upscale.add_argument(
        "--detail", type=float, action=_Once, metavar="D", help="from 0, faithful, to 1, detailed (the default)"
    )
    upscale.add_argument(
        "--overlap", type=int, action=_Once, metavar="N", help="of an MMSR's fragments, in input pixels"
    )

    evaluate = commands.add_parser("evaluate", help="score a model or a folder of outputs")
    evaluate.set_defaults(run=_evaluate)
    subject = evaluate.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", action="append", metavar="NAME|FILE", help=f"{MODELS}; may be repeated")
    subject.add_argument(
        "--outputs", action="append", metavar="DIR", help="images named as their references; may be repeated"
    )
    evaluate.add_argument(
        "--dataset",
        required=True,
        action="append",
        metavar="NAME|DIR",
        help="Set5, Set14, BSD100, Urban100, DIV2K, PIRM, embedded, or a folder of high-resolution images; "
        "may be repeated",
    )
    evaluate.add_argument("--metrics", action="append", help="default psnr,ssim,lpips; also lpips-vgg, niqe, ma, pi")
    evaluate.add_argument("--csv", type=Path, action=_Once, metavar="FILE", help="write each image's scores here")

    train = commands.add_parser("train", help="train a network; run it again to resume")
    train.set_defaults(run=_train)
    train.add_argument("--data", required=True, action=_Once, metavar="DIR", help="a folder of images, or DIV2K-train")
    train.add_argument(
        "-o", "--out", required=True, type=Path, action=_Once, metavar="RUN", help="gets model.safetensors"
    )
    train.add_argument(
        "--model",
        action=_Once,
        metavar="NAME",
        help="mfsr-small (the default), amfsr, esrgan, esrgan-17, srgan, mmsr, vdsr, edsr, enhancenet; "
        "or, to fine-tune, amfsr-lite-psnr or a weights file",
    )
    train.add_argument("--steps", type=int, metavar="N", help="of the pixel stage; 1000 in the fast recipe")
    train.add_argument("--perceptual-steps", type=int, default=0, metavar="N", help="of stage 2; default 0")
    train.add_argument("--seed", type=int, default=0, metavar="S")
    train.add_argument("--recipe", choices=("fast", "paper"), default="fast")
    train.add_argument("--select", action=_Once, metavar="DIR", help="other images, for the learning curve")
    return parser


def _upscale(arguments: argparse.Namespace) -> int:
    try:
        from srlib.commands import upscale  # only now, so that --help does not wait for torch

        return upscale.run(arguments)
    except KeyboardInterrupt as interrupt:
        nothing = "no new result was finished; run the same command again"
        raise KeyboardInterrupt(str(interrupt) or nothing) from None


def _evaluate(arguments: argparse.Namespace) -> int:
    try:
        from srlib.commands import evaluate

        return evaluate.run(arguments)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("no scores were saved; the same command starts again from the first image") from None


def _train(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("run", "model")}
    model = arguments.model or "mfsr-small"
    try:
        trained = srlib.train_mmsr(**options) if model == "mmsr" else srlib.train(model=model, **options)
    except KeyboardInterrupt:
        out = arguments.out.expanduser()
        if any(out.glob("*.checkpoint")) or any(out.glob("class-*/*.checkpoint")):
            raise KeyboardInterrupt(f"the last checkpoint is kept in {out}; the same command goes on from it") from None
        raise KeyboardInterrupt("no step was saved; the same command starts the run again") from None
    by_class = trained.curve["rgb_psnr"].groupby(trained.curve.get("class", lambda row: 0))
    first, last = by_class.first().mean(), by_class.last().mean()
    images = "selection" if arguments.select else "training"
    print(
        f"RGB PSNR on crops of the {images} images: {first:.2f} dB before, {last:.2f} dB after",
        file=sys.stderr,
    )
    print(trained.path)
    return 0
