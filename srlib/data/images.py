"""The one image reader and PNG writer. Pillow decodes 8 bits, and imagecodecs and tifffile what is deeper."""

import io
import stat
import struct
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from srlib.data import tiffs
from srlib.data.folders import is_named_as_raw
from srlib.data.pictures import Picture, avif_colour_chunks, exif_by_name, png_colour_chunks, tagged, upright
from srlib.devices import require_memory
from srlib.errors import SrlibError
from srlib.storage import replacing

PIXEL_LIMIT = 300_000_000
READING_COPIES = 6  # the most memory that reading takes, as measured on a JPEG, over that of its pixels
PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
PNG_BIT_DEPTH_AT = 24
SIGNATURE = b"Software\0srlib"
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
SEVERAL_FRAMES = "it holds several frames; save the one that you want by itself"
_PILLOWS_LIMIT = threading.Lock()


def read_image(path: Path) -> Picture:
    """Read a file by its content, whatever its name. A damaged file is an error, never a partial picture."""
    require_file(path)
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in tiffs.TIFF_SIGNATURES
            if is_tiff and is_named_as_raw(path):
                raise ValueError(tiffs.RAW_FILE)
            file.seek(0)
            return _read_tiff(file) if is_tiff else _read_with_pillow(file)
    except UnidentifiedImageError:
        cause = tiffs.RAW_FILE if is_named_as_raw(path) else f"not an image in any of {', '.join(FORMATS)}"
        raise SrlibError(f"{path}: {cause}") from None
    except MemoryError:
        raise SrlibError(f"{path}: there is too little memory to read it") from None
    except Exception as error:  # a decoder can raise anything at a damaged file
        raise SrlibError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def require_file(path: Path) -> None:
    """Before it is opened: a pipe would never answer."""
    try:
        status = path.stat()
    except OSError as error:
        raise SrlibError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise SrlibError(f"{path}: not a plain file")
    if not status.st_size:
        raise SrlibError(f"{path}: the file is empty")


def read_rgb(path: Path) -> np.ndarray:
    return as_rgb(read_image(path).pixels)


def as_rgb(pixels: np.ndarray) -> np.ndarray:
    """H×W×3 uint8, for training and scoring. Grey is replicated, and transparency lies on white."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return pixels
    colour, alpha = split_alpha(to_unit(pixels))
    if alpha is not None:
        colour = colour * alpha + (1 - alpha)
    return from_unit(np.broadcast_to(colour, (*colour.shape[:2], 3)), np.dtype(np.uint8))


def write_png(path: Path, picture: Picture) -> None:
    with replacing(path) as aside, aside.open("wb") as file:
        encode_png(file, picture)


def encode_png(file: BinaryIO, picture: Picture, comment: bytes = b"") -> None:
    # Run-length coding of the filtered rows is several times faster than zlib's search, and as small on photos.
    content = imagecodecs.png_encode(np.ascontiguousarray(picture.pixels), level=1, strategy=zlib.Z_RLE)
    chunks = [(b"tEXt", SIGNATURE)]
    if comment:
        chunks.append((b"tEXt", b"Comment\0" + comment))
    if picture.colour_profile:
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.colour_profile)))
    chunks += picture.colour_chunks.items()
    if picture.dpi:
        chunks.append((b"pHYs", struct.pack(">IIB", *(round(dots / 0.0254) for dots in picture.dpi), 1)))  # a metre
    if picture.exif:
        chunks.append((b"eXIf", picture.exif.removeprefix(b"Exif\0\0")))
    file.write(content[:PNG_HEADER_BYTES])
    for kind, body in chunks:
        PngImagePlugin.putchunk(file, kind, body)
    file.write(memoryview(content)[PNG_HEADER_BYTES:])


def from_pil(image: Image.Image) -> Picture:
    tags, profile, dpi = exif_by_name(image), image.info.get("icc_profile"), image.info.get("dpi")
    if image.format == "TIFF" and "DNGVersion" in tags:
        raise SrlibError(tiffs.RAW_FILE)
    if image.format == "WEBP" and tags.get("ResolutionUnit", 2) == 2:  # Pillow reads these for other formats only
        dpi = (tags.get("XResolution", 0), tags.get("YResolution", 0))
    bits = np.max(tags.get("BitsPerSample", 16)) if image.format == "TIFF" else 16
    image = ImageOps.exif_transpose(image)
    if image.mode in ("I", "F"):
        raise SrlibError("signed or floating-point 32-bit pixels have no known range; save the image with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        return tagged(tiffs.widened(np.array(image).astype(np.uint16), bits)[..., None], profile, dpi, tags)
    if image.mode == "CMYK" and profile:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        image = ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        profile = None
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        mode += "A"
    return tagged(np.atleast_3d(np.array(image.convert(mode))), profile, dpi, tags)


def to_pil(picture: Picture) -> Image.Image:
    image = Image.fromarray(picture.pixels[..., 0] if picture.pixels.shape[2] == 1 else picture.pixels)
    tags = {"icc_profile": picture.colour_profile, "dpi": picture.dpi, "exif": picture.exif}
    image.info.update({name: value for name, value in tags.items() if value})
    return image


def split_alpha(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    return (pixels[..., :-1], pixels[..., -1:]) if pixels.shape[2] in (2, 4) else (pixels, None)


def require_pixels(pixels: np.ndarray) -> None:
    if pixels.dtype in (np.uint8, np.uint16):
        return
    if pixels.dtype.kind != "f":
        raise SrlibError(f"pixels must be uint8, uint16 or floats in 0–1, not {pixels.dtype}")
    low, high = pixels.min(), pixels.max()
    if not (low >= -0.25 and high <= 1.25):  # a filter's overshoot passes; 0–255, ±1 and NaN do not
        raise SrlibError(f"float pixels must lie in 0–1, but these run from {low:g} to {high:g}")


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """float32 in 0–1. Integers are scaled by their type, never by the brightest pixel."""
    require_pixels(pixels)
    return pixels.astype(np.float32, order="C") / (1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max)


def from_unit(pixels: np.ndarray, dtype: np.dtype) -> np.ndarray:
    pixels = pixels.clip(0, 1)
    return (pixels if dtype.kind == "f" else np.rint(pixels * np.iinfo(dtype).max)).astype(dtype)


def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in FORMATS if name in Image.OPEN]


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Pillow refuses a 200-megapixel phone's photograph, and has only this global to say otherwise."""
    with _PILLOWS_LIMIT:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


def _read_tiff(file: BinaryIO) -> Picture:
    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise ValueError("image file is truncated")
        page = tiff.pages.first
        tiffs.require_plain_picture(page)
        if len(tiff.pages) > 1:
            raise ValueError(SEVERAL_FRAMES)
        if tiffs.is_deep(page):
            _require_room(page.imagewidth, page.imagelength, 2 * page.samplesperpixel)
            return tiffs.read_deep(page)
    return _read_with_pillow(file)


def _read_with_pillow(file: BinaryIO) -> Picture:
    file.seek(0)
    header = file.read(PNG_HEADER_BYTES)
    with _without_pillows_limit(), Image.open(file, formats=_readable_formats()) as image:
        is_deep = image.format == "PNG" and header[PNG_BIT_DEPTH_AT] == 16
        _require_room(image.width, image.height, len(image.getbands()) * (2 if is_deep else 1))
        if getattr(image, "is_animated", False) and image.format != "MPO":  # MPO: a JPEG with a preview
            raise ValueError(SEVERAL_FRAMES)
        picture = _read_deep_png(image, file) if is_deep else from_pil(image)
        if image.format == "PNG":
            return replace(picture, colour_chunks=png_colour_chunks(file))
        if image.format == "AVIF":
            chunks = avif_colour_chunks(file)
            return picture if picture.colour_profile else replace(picture, colour_chunks=chunks)
        return picture


def _read_deep_png(image: Image.Image, file: BinaryIO) -> Picture:
    tags = exif_by_name(image)
    file.seek(0)
    pixels = upright(np.atleast_3d(imagecodecs.png_decode(file.read())), tags.get("Orientation", 1))
    return tagged(pixels, image.info.get("icc_profile"), image.info.get("dpi"), tags)


def _require_room(width: int, height: int, pixel_bytes: int) -> None:
    """From the header alone."""
    if width * height > PIXEL_LIMIT:
        raise ValueError(f"{width}×{height} pixels is over the limit of {PIXEL_LIMIT:,}")
    require_memory(READING_COPIES * width * height * pixel_bytes, f"reading {width}×{height} pixels")
