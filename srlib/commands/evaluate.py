"""`srlib evaluate`: its options."""

import argparse
from pathlib import Path
from typing import Any

from srlib.commands.options import MODELS, Once


def add_to(commands: Any) -> None:
    evaluate = commands.add_parser("evaluate", help="score and compare models, or folders of outputs")
    evaluate.set_defaults(run=run)
    evaluate.add_argument("--model", action="append", metavar="[LABEL=]NAME|FILE", help=f"{MODELS}; may be repeated")
    evaluate.add_argument(
        "--outputs", action="append", metavar="[LABEL=]DIR", help="pictures that another program made; may be repeated"
    )
    evaluate.add_argument(
        "--dataset",
        action="append",
        metavar="NAME|DIR",
        help="Set5, Set14, BSD100, Urban100, DIV2K, PIRM, embedded, or a folder of high-resolution images; "
        "may be repeated",
    )
    evaluate.add_argument(
        "--lr",
        action="append",
        metavar="DIR",
        help="the inputs, one folder for each --dataset; with no --dataset, real pictures that have no references",
    )
    evaluate.add_argument(
        "--damage",
        nargs="?",
        const="photo",
        action=Once,
        metavar="KINDS",
        help="damage the inputs first, as `train` does: for example noise=8,jpeg=85",
    )
    evaluate.add_argument(
        "--metrics",
        action="append",
        metavar="NAME,...",
        help="psnr, ssim, lpips, lpips-vgg, niqe, ma, pi, any other of pyiqa's, or FILE.py:NAME for your own; "
        "default psnr,ssim,lpips, or niqe with no references",
    )
    evaluate.add_argument("--csv", type=Path, action=Once, metavar="FILE", help="write each image's scores here")
    evaluate.add_argument(
        "--table", type=Path, action=Once, metavar="FILE", help="write the table of means, as .tex, .md or .csv"
    )
    evaluate.add_argument(
        "--figure", type=Path, action=Once, metavar="FILE", help="draw a crop of each output, as .png, .pdf or .svg"
    )
    evaluate.add_argument("--image", action=Once, metavar="NAME", help="the figure's picture; default the first")
    evaluate.add_argument(
        "--box",
        type=int,
        nargs=3,
        action=Once,
        metavar=("LEFT", "TOP", "SIDE"),
        help="the figure's crop, in the output's pixels; default the square with the most texture",
    )


def run(arguments: argparse.Namespace) -> int:
    try:
        from srlib.commands import evaluate_tables

        return evaluate_tables.run(arguments)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("no scores were saved; the same command starts again from the first image") from None
