"""The `srlib` command."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import srlib
from srlib.errors import SrlibError
from srlib.storage import require_writable

MODELS = "amfsr-lite, amfsr-lite-psnr, bicubic, or a weights file"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    return guarded("srlib", lambda: arguments.run(arguments))


def guarded(program: str, command: Callable[[], int]) -> int:
    """Turn a mistake in use into its message and an exit status, with no traceback."""
    try:
        return command()
    except (SrlibError, OSError) as error:
        for line in str(error).splitlines():
            print(f"{program}: {line}", file=sys.stderr)
        return 1
    except MemoryError:
        print(f"{program}: out of memory", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{program}: interrupted; what was finished is kept", file=sys.stderr)
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="srlib", description="×4 super-resolution: upscale, evaluate, train.")
    parser.add_argument("--version", action="version", version=srlib.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    upscale = commands.add_parser("upscale", help="enlarge images four times")
    upscale.set_defaults(run=_upscale)
    upscale.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="files or folders")
    upscale.add_argument("-o", "--out", required=True, type=Path, metavar="DIR", help="gets <stem>.png for each")
    upscale.add_argument("--model", default="amfsr-lite", metavar="NAME|FILE", help=f"{MODELS}; default %(default)s")
    upscale.add_argument("--detail", type=float, metavar="D", help="from 0, faithful, to 1, detailed (the default)")
    upscale.add_argument("--overlap", type=int, metavar="N", help="of an MMSR's fragments, in input pixels")

    evaluate = commands.add_parser("evaluate", help="score a model or a folder of outputs")
    evaluate.set_defaults(run=_evaluate)
    subject = evaluate.add_mutually_exclusive_group(required=True)
    subject.add_argument("--model", metavar="NAME|FILE", help=MODELS)
    subject.add_argument("--outputs", type=Path, metavar="DIR", help="images named as their references")
    evaluate.add_argument(
        "--dataset",
        required=True,
        metavar="NAME|DIR",
        help="Set5, Set14, BSD100, Urban100, DIV2K, PIRM, embedded, or a folder of high-resolution images",
    )
    evaluate.add_argument(
        "--metrics", default="psnr,ssim,lpips", help="default %(default)s; also lpips-vgg, niqe, ma, pi"
    )
    evaluate.add_argument("--csv", type=Path, metavar="FILE", help="write each image's scores here")

    train = commands.add_parser("train", help="train a network; run it again to resume")
    train.set_defaults(run=_train)
    train.add_argument("--data", required=True, metavar="DIR", help="a folder of images, or DIV2K-train")
    train.add_argument("-o", "--out", required=True, type=Path, metavar="RUN", help="gets model.safetensors")
    train.add_argument(
        "--model",
        default="mfsr-small",
        metavar="NAME",
        help="mfsr-small (the default), amfsr, esrgan, esrgan-17, srgan, mmsr, vdsr, edsr, enhancenet; "
        "or, to fine-tune, amfsr-lite-psnr or a weights file",
    )
    train.add_argument("--steps", type=int, metavar="N", help="of the pixel stage; 1000 in the fast recipe")
    train.add_argument("--perceptual-steps", type=int, default=0, metavar="N", help="of stage 2; default 0")
    train.add_argument("--seed", type=int, default=0, metavar="S")
    train.add_argument("--recipe", choices=("fast", "paper"), default="fast")
    train.add_argument("--select", metavar="DIR", help="other images, for the learning curve")
    return parser


def _upscale(arguments: argparse.Namespace) -> int:
    from tqdm import tqdm

    from srlib.data.destinations import plan_outputs
    from srlib.data.images import read_image, write_png
    from srlib.networks import MMSR

    targets, problems = plan_outputs(arguments.inputs, arguments.out)
    model = srlib.load_model(arguments.model, detail=arguments.detail)
    if arguments.overlap is not None:
        if not isinstance(model, MMSR):
            raise SrlibError(f"--overlap is for an MMSR's fragments, and {arguments.model} is not one")
        model = model.routed(overlap=arguments.overlap)
    require_writable(arguments.out)
    for problem in problems:
        print(f"srlib: {problem}", file=sys.stderr)
    failed = bool(problems)
    for source, target in tqdm(targets.items(), unit="image", leave=False, disable=len(targets) < 2 or None):
        picture = None
        try:
            picture = read_image(source)
            picture = srlib.upscale(picture, model)
        except (SrlibError, MemoryError) as error:
            named = f"{source}: " * (picture is not None)
            tqdm.write(f"srlib: {named}{str(error) or 'out of memory'}", file=sys.stderr)
            failed = True
            continue
        write_png(target, picture)
        tqdm.write(os.fsencode(target).decode(errors="replace"))
    return int(failed)


def _evaluate(arguments: argparse.Namespace) -> int:
    from srlib.engine.evaluation import Incomplete
    from srlib.text import write_csv

    if arguments.csv:
        require_writable(arguments.csv.parent)
    incomplete = None
    try:
        scores = srlib.evaluate(arguments.model, arguments.dataset, arguments.metrics, outputs=arguments.outputs)
    except Incomplete as error:
        scores, incomplete = error.scores, error
    if len(scores):
        shown = scores.copy()
        shown.loc[len(shown)] = [f"mean of {len(scores)}", *scores.iloc[:, 1:].mean(skipna=False)]
        print(shown.to_string(index=False, float_format="{:.4f}".format, na_rep="undefined"))
        if arguments.csv:
            write_csv(scores, arguments.csv)
    if incomplete:  # each has been named already
        raise SrlibError(
            f"{len(incomplete.problems)} of {len(incomplete.problems) + len(scores)} images were not scored"
        )
    return 0


def _train(arguments: argparse.Namespace) -> int:
    options = {name: value for name, value in vars(arguments).items() if name not in ("run", "model")}
    trained = (
        srlib.train_mmsr(**options) if arguments.model == "mmsr" else srlib.train(model=arguments.model, **options)
    )
    by_class = trained.curve["rgb_psnr"].groupby(trained.curve.get("class", lambda row: 0))
    first, last = by_class.first().mean(), by_class.last().mean()
    images = "selection" if arguments.select else "training"
    print(
        f"RGB PSNR on crops of the {images} images: {first:.2f} dB before, {last:.2f} dB after",
        file=sys.stderr,
    )
    print(trained.path)
    return 0
