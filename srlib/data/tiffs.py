"""TIFF, which holds far more kinds of pixels than Pillow reads rightly, and in which most raw files are wrapped."""

import logging

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, RESUNIT, SAMPLEFORMAT, TiffPage

from srlib.data.pictures import Picture, tagged, upright

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RAW_FILE = "a camera's raw file; develop it first, and save it as a TIFF, PNG or JPEG"
COLOUR_CHANNELS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
WHITE = 2**16 - 1

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # a damaged file gets one line, and that is ours


def require_plain_picture(page: TiffPage) -> None:
    """Refuse a first page that is not the picture, or whose numbers do not run from black to white."""
    if page.is_dng or page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW):
        raise ValueError(RAW_FILE)
    if page.is_reduced:
        raise ValueError("only a preview can be read of it, as of a raw file; save the full picture by itself")
    bits = np.max(page.bitspersample)
    if page.sampleformat != SAMPLEFORMAT.UINT or bits > 16:
        kinds: dict[int, str] = {SAMPLEFORMAT.UINT: "unsigned", SAMPLEFORMAT.INT: "signed"}
        raise ValueError(
            f"{kinds.get(page.sampleformat, 'floating-point')} {bits}-bit pixels have no known range; "
            "save the image with 8 or 16 bits, unsigned"
        )
    ends = [start + length for start, length in zip(page.dataoffsets, page.databytecounts, strict=False)]
    if is_deep(page) and max(ends, default=0) > page.parent.filehandle.size:
        raise ValueError("image file is truncated")


def is_deep(page: TiffPage) -> bool:
    """Whether it is grey or RGB of more than 8 bits, which Pillow would cut down or misread."""
    return page.photometric in COLOUR_CHANNELS and np.max(page.bitspersample) > 8


def widened(pixels: np.ndarray, bits: int) -> np.ndarray:
    """Pixels of 9 to 16 bits as 16, so that their white is uint16's."""
    return pixels if bits == 16 else np.rint(pixels * np.float32(WHITE / (2**bits - 1))).astype(np.uint16)


def read_deep(page: TiffPage) -> Picture:
    """As 16 bits, whatever the file has, and with alpha apart from colour."""
    planes, depth, height, width, samples = page.shaped
    if depth > 1:
        raise ValueError("it holds a volume; save the slice that you want by itself")
    stored = np.moveaxis(page.asarray().reshape(planes, height, width, samples), 0, -1).reshape(height, width, -1)
    stored = widened(stored, page.bitspersample)
    channels = COLOUR_CHANNELS[PHOTOMETRIC(page.photometric)]
    pixels, alpha = stored[..., :channels], stored[..., channels : channels + 1]
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA
    if extra == EXTRASAMPLE.ASSOCALPHA:
        pixels = np.rint(pixels * (np.float32(WHITE) / alpha.clip(1))).clip(0, WHITE).astype(np.uint16)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        pixels = ~pixels
    if alpha.size and extra != EXTRASAMPLE.UNSPECIFIED:  # that is some other channel, such as a scanner's infrared
        pixels = np.dstack([pixels, alpha])
    tags = {tag.name: tag.value for tag in page.tags} | page.tags.valueof("ExifTag", {})
    dpi = None if page.resolutionunit == RESUNIT.NONE else page.get_resolution(RESUNIT.INCH)
    return tagged(upright(pixels, tags.get("Orientation", 1)), tags.get("InterColorProfile"), dpi, tags)
