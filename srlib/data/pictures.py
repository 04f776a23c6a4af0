"""A picture's pixels, and the tags that say how to show them."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
COLOUR_CHUNKS = (b"cICP", b"mDCV", b"cLLI", b"sRGB", b"gAMA", b"cHRM")
# In the numbers of ITU-T H.273, which AVIF and PNG's cICP share.
UNSPECIFIED, SRGB_PRIMARIES, SRGB_TRANSFER = 2, 1, 13
ORDINARY_TRANSFERS = (1, 6, 13, 14, 15)
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
DATES = ("DateTimeOriginal", "DateTimeDigitized", "OffsetTime", "OffsetTimeOriginal", "OffsetTimeDigitized")


@dataclass(frozen=True)
class Picture:
    """Upright H×W×C pixels, uint8 or uint16. C is 1 (grey) or 3 (RGB), and one more with alpha.

    `colour_chunks` are PNG's ways to name a colour space without a profile. `exif` holds the dates alone.
    """

    pixels: np.ndarray
    colour_profile: bytes | None = None
    colour_chunks: Mapping[bytes, bytes] = field(default_factory=dict)
    dpi: tuple[float, float] | None = None
    exif: bytes | None = None

    @property
    def needs_colour_chunks(self) -> bool:
        """Whether it would look different without them. Many programs write chunks that only say "sRGB"."""
        chunks = self.colour_chunks
        if b"cICP" in chunks:
            return chunks[b"cICP"] != bytes([SRGB_PRIMARIES, SRGB_TRANSFER, 0, 1])
        if self.colour_profile or b"sRGB" in chunks:
            return False
        of_srgb = {b"gAMA": [45455], b"cHRM": [31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000]}
        return any(
            len(chunks[kind]) != 4 * len(values) or np.abs(np.frombuffer(chunks[kind], ">u4") - values).max() > 500
            for kind, values in of_srgb.items()
            if kind in chunks
        )


def tagged(pixels: np.ndarray, profile: bytes | None, dpi: Any, tags: Mapping[str, Any]) -> Picture:
    """Pixels that are upright already, with what is worth keeping of their file's EXIF `tags`."""
    if not profile and tags.get("InteropIndex") == "R03":  # how a camera says Adobe RGB
        profile = imagecodecs.cms_profile("adobergb")
    picture = Picture(pixels, profile, exif=_dates(tags))
    if dpi and all(isinstance(value, Real) and 1 < float(value) < 1e6 for value in dpi):  # a TIFF with none says 1
        across, down = map(float, dpi)
        picture = replace(picture, dpi=(down, across) if tags.get("Orientation") in (5, 6, 7, 8) else (across, down))
    return picture


def exif_by_name(image: Image.Image) -> dict[str, Any]:
    exif = image.getexif()
    tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
    if ExifTags.IFD.Interop in tags:
        tags |= exif.get_ifd(ExifTags.IFD.Interop)
    return {ExifTags.TAGS[number]: value for number, value in tags.items() if number in ExifTags.TAGS}


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored pixels, turned as EXIF's orientation says."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])


def png_colour_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    file.seek(len(PNG_SIGNATURE))
    chunks = PngImagePlugin.ChunkStream(file)
    found: dict[bytes, bytes] = {}
    while True:
        kind, start, length = chunks.read()
        if kind == b"IDAT":
            return found
        if kind in COLOUR_CHUNKS:
            found[kind] = file.read(length)
        file.seek(start + length + 4)


def avif_colour_chunks(file: BinaryIO) -> dict[bytes, bytes]:
    """The colour space that an AVIF names, as PNG would name it. Neither decoder reports it."""
    file.seek(0)
    _, found, box = file.read(2**20).partition(b"colrnclx")
    if not found:
        return {}
    primaries, transfer = struct.unpack_from(">HH", box)
    if transfer in HDR_TRANSFERS:
        raise ValueError(f"an HDR picture ({HDR_TRANSFERS[transfer]}); save it as a 16-bit PNG, or in standard range")
    if primaries == UNSPECIFIED:
        primaries = SRGB_PRIMARIES
    if transfer == UNSPECIFIED:
        transfer = SRGB_TRANSFER
    if primaries == SRGB_PRIMARIES and transfer in ORDINARY_TRANSFERS:
        return {}
    return {b"cICP": bytes([primaries, transfer, 0, 1])}


def _dates(tags: Mapping[str, Any]) -> bytes | None:
    exif = Image.Exif()
    if isinstance(tags.get("DateTime"), str):
        exif[ExifTags.Base.DateTime] = tags["DateTime"]
    if dates := {ExifTags.Base[name].value: tags[name] for name in DATES if isinstance(tags.get(name), str)}:
        exif[ExifTags.IFD.Exif] = dates
    return exif.tobytes() if exif else None
