"""`srlib evaluate`: its options."""

import argparse
from pathlib import Path
from typing import Any

from srlib.commands.options import MODELS, Once


def add_to(commands: Any) -> None:
    evaluate = commands.add_parser("evaluate", help="score a model or a folder of outputs")
    evaluate.set_defaults(run=run)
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
    evaluate.add_argument("--csv", type=Path, action=Once, metavar="FILE", help="write each image's scores here")


def run(arguments: argparse.Namespace) -> int:
    try:
        from srlib.commands import evaluate_tables

        return evaluate_tables.run(arguments)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("no scores were saved; the same command starts again from the first image") from None
