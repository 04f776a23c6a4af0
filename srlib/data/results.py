"""The files that `srlib upscale` writes. Each says in a comment what it was made from, so it is never made twice."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import JpegImagePlugin

from srlib.data.images import PNG_HEADER_BYTES, SIGNATURE, encode_png, from_unit, split_alpha, to_pil, to_unit
from srlib.data.pictures import PNG_SIGNATURE, Picture
from srlib.data.resize import SCALE
from srlib.errors import SrlibError

JPEG_SUFFIXES = (".jpg", ".jpeg")
WRITTEN_SUFFIXES = (".png", *JPEG_SUFFIXES)
JPEG_QUALITY, JPEG_LONGEST_SIDE = 95, 65_500
COMMENT = b"srlib result "
PNG_END, JPEG_END = b"IEND\xaeB`\x82", b"\xff\xd9"


def encode(file: BinaryIO, picture: Picture, suffix: str, key: str) -> None:
    comment = COMMENT + key.encode()
    if suffix.lower() not in JPEG_SUFFIXES:
        encode_png(file, picture, comment)
        return
    pixels = split_alpha(picture.pixels)[0]
    if pixels.dtype != np.uint8:
        pixels = from_unit(to_unit(pixels), np.dtype(np.uint8))
    tags = {"icc_profile": picture.colour_profile, "dpi": picture.dpi or (0, 0), "exif": picture.exif or b""}
    to_pil(Picture(pixels)).save(file, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4", comment=comment, **tags)


def require_fit_for(suffix: str, small: Picture) -> None:
    """Refuse, before the work, a picture whose enlargement a file of this kind would spoil."""
    if suffix.lower() not in JPEG_SUFFIXES:
        return
    alpha = split_alpha(small.pixels)[1]
    if alpha is not None and alpha.min() < np.iinfo(alpha.dtype).max:
        raise SrlibError("a JPEG cannot hold its transparency; write a PNG")
    if small.needs_colour_chunks:
        raise SrlibError("a JPEG cannot hold the tags that name its colour space; write a PNG")
    if SCALE * max(small.pixels.shape[:2]) > JPEG_LONGEST_SIDE:
        raise SrlibError(f"a JPEG holds at most {JPEG_LONGEST_SIDE:,} pixels a side; write a PNG")


def is_our_output(path: Path) -> bool:
    return _comment(path) is not None


def is_result(path: Path, key: str) -> bool:
    """Whether the file is the whole result that has this key."""
    if not (_comment(path) or b"").startswith(COMMENT + key.encode()):
        return False
    with path.open("rb") as file:
        file.seek(-len(PNG_END), os.SEEK_END)
        return file.read().endswith((PNG_END, JPEG_END))


def _comment(path: Path) -> bytes | None:
    """The start of our comment: empty in a file of ours that has none, and None in anyone else's."""
    with suppress(OSError, SyntaxError):  # the second is how Pillow says "not a JPEG"
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(256)
            if start.startswith(PNG_SIGNATURE):
                is_ours = start[PNG_HEADER_BYTES + 4 :].startswith(b"tEXt" + SIGNATURE)
                return start.partition(b"tEXtComment\0")[2] if is_ours else None
            file.seek(0)
            comment = JpegImagePlugin.JpegImageFile(file).info.get("comment", b"")
            return comment if comment.startswith(COMMENT) else None
    return None
