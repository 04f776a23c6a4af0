"""The files that `srlib upscale` writes. Each says in a comment what it was made from, so it is never made twice."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, WebPImagePlugin

from srlib.data.images import PNG_HEADER_BYTES, SIGNATURE, encode_png, from_unit, split_alpha, to_pil, to_unit
from srlib.data.pictures import PNG_SIGNATURE, Picture
from srlib.errors import SrlibError

WRITTEN_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".webp": "WebP"}
LONGEST_SIDE = {"JPEG": 65_500, "WebP": 16_383}
QUALITY = 95
COMMENT = b"srlib result "
PNG_END, JPEG_END = b"IEND\xaeB`\x82", b"\xff\xd9"
WEBP_SIGNATURE = b"RIFF"
PROFILE_COLOUR_SPACE = slice(16, 20)  # in an ICC profile's header


def encode(file: BinaryIO, picture: Picture, suffix: str, key: str) -> None:
    kind, comment = WRITTEN_FORMATS[suffix.lower()], COMMENT + key.encode()
    if kind == "PNG":
        encode_png(file, picture, comment)
        return
    pixels = split_alpha(picture.pixels)[0] if kind == "JPEG" else picture.pixels
    if pixels.dtype != np.uint8:
        pixels = from_unit(to_unit(pixels), np.dtype(np.uint8))
    if kind == "JPEG":
        tags = {"subsampling": "4:4:4", "comment": comment, "dpi": picture.dpi or (0, 0), "exif": picture.exif or b""}
    else:
        tags = {"exif": _webp_exif(picture, comment)}
    to_pil(Picture(pixels)).save(file, kind, quality=QUALITY, icc_profile=picture.colour_profile, **tags)


def _webp_exif(picture: Picture, comment: bytes) -> bytes:
    """WebP has no other place for a comment, or for the dots per inch."""
    exif = Image.Exif()
    exif.load(picture.exif or b"")
    exif[ExifTags.Base.Software] = comment.decode()
    if picture.dpi:
        exif[ExifTags.Base.XResolution], exif[ExifTags.Base.YResolution] = picture.dpi
        exif[ExifTags.Base.ResolutionUnit] = 2  # the inch
    return exif.tobytes()


def require_fit_for(suffix: str, small: Picture, size: tuple[int, int]) -> None:
    """Refuse, before the work, a picture whose enlargement to this size a file of this kind would spoil."""
    kind = WRITTEN_FORMATS[suffix.lower()]
    if kind == "PNG":
        return
    alpha = split_alpha(small.pixels)[1]
    if kind == "JPEG" and alpha is not None and alpha.min() < np.iinfo(alpha.dtype).max:
        raise SrlibError("a JPEG cannot hold its transparency; write a PNG or a WebP")
    if kind == "WebP" and (small.colour_profile or b"")[PROFILE_COLOUR_SPACE] == b"GRAY":
        raise SrlibError("a WebP cannot hold its grey colour profile; write a PNG")
    if small.needs_colour_chunks:
        raise SrlibError(f"a {kind} cannot hold the tags that name its colour space; write a PNG")
    if max(size) > LONGEST_SIDE[kind]:
        raise SrlibError(f"a {kind} holds at most {LONGEST_SIDE[kind]:,} pixels a side; write a PNG")


def is_our_output(path: Path) -> bool:
    return _comment(path) is not None


def is_result(path: Path, key: str) -> bool:
    """Whether the file is the whole result that has this key."""
    if not (_comment(path) or b"").startswith(COMMENT + key.encode()):
        return False
    with path.open("rb") as file:
        if file.read(4) == WEBP_SIGNATURE:
            return True  # its comment comes last, and cannot be read from a file that is cut short
        file.seek(-len(PNG_END), os.SEEK_END)
        return file.read().endswith((PNG_END, JPEG_END))


def _comment(path: Path) -> bytes | None:
    """The start of our comment: empty in a file of ours that has none, and None in anyone else's."""
    with suppress(OSError, SyntaxError):  # the second is how Pillow says "not of this format"
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(256)
            if start.startswith(PNG_SIGNATURE):
                is_ours = start[PNG_HEADER_BYTES + 4 :].startswith(b"tEXt" + SIGNATURE)
                return start.partition(b"tEXtComment\0")[2] if is_ours else None
            file.seek(0)
            if start.startswith(WEBP_SIGNATURE):
                comment = str(WebPImagePlugin.WebPImageFile(file).getexif().get(ExifTags.Base.Software)).encode()
            else:
                comment = JpegImagePlugin.JpegImageFile(file).info.get("comment", b"")
            return comment if comment.startswith(COMMENT) else None
    return None
