"""The one image reader and writer. Pillow does the work, and imagecodecs what needs 16 bits of colour."""

import io
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from srlib.errors import SrlibError
from srlib.storage import replacing

PIXEL_LIMIT = 300_000_000
PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk
PNG_BIT_DEPTH_AT = 24
SIGNATURE = b"Software\0srlib"
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF")
_PILLOWS_LIMIT = threading.Lock()


@dataclass(frozen=True)
class Picture:
    """Upright H×W×C pixels, uint8 or uint16. C is 1 (grey) or 3 (RGB), and one more with alpha."""

    pixels: np.ndarray
    colour_profile: bytes | None = None


def read_image(path: Path) -> Picture:
    """Read a file by its content, whatever its name. A damaged file is an error, never a partial picture."""
    try:
        if not path.stat().st_size:
            raise ValueError("the file is empty")
        with _without_pillows_limit(), Image.open(path, formats=_readable_formats()) as image:
            if image.width * image.height > PIXEL_LIMIT:  # only the header has been read
                raise ValueError(f"{image.width}×{image.height} pixels is over the limit of {PIXEL_LIMIT:,}")
            if getattr(image, "is_animated", False) and image.format != "MPO":  # MPO: a JPEG with a preview
                raise ValueError("it holds several frames; save the one that you want by itself")
            return _read_deep(image, path.read_bytes()) if _is_deep(image, path) else from_pil(image)
    except UnidentifiedImageError:
        raise SrlibError(f"{path}: not an image in any of {', '.join(FORMATS)}") from None
    except MemoryError:
        raise SrlibError(f"{path}: there is too little memory to read it") from None
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError, ImageCms.PyCMSError) as error:
        raise SrlibError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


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
    # Run-length coding of the filtered rows is several times faster than zlib's search, and as small on photos.
    content = imagecodecs.png_encode(np.ascontiguousarray(picture.pixels), level=1, strategy=zlib.Z_RLE)
    with replacing(path) as aside, aside.open("wb") as file:
        file.write(content[:PNG_HEADER_BYTES])
        PngImagePlugin.putchunk(file, b"tEXt", SIGNATURE)
        if picture.colour_profile:
            PngImagePlugin.putchunk(file, b"iCCP", b"ICC profile\0\0" + zlib.compress(picture.colour_profile))
        file.write(memoryview(content)[PNG_HEADER_BYTES:])


def is_our_output(path: Path) -> bool:
    """Whether `write_png` made this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(PNG_HEADER_BYTES + 8 + len(SIGNATURE)).endswith(b"tEXt" + SIGNATURE)


def from_pil(image: Image.Image) -> Picture:
    image = ImageOps.exif_transpose(image)
    profile = image.info.get("icc_profile")
    if image.mode in ("I", "F"):
        raise SrlibError("32-bit pixels have no known range; save the image with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        return Picture(np.array(image).astype(np.uint16)[..., None], profile)
    if image.mode == "CMYK" and profile:
        inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        image = ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
        profile = None
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return Picture(np.atleast_3d(np.array(image.convert(mode + "A" * image.has_transparency_data))), profile)


def to_pil(picture: Picture) -> Image.Image:
    image = Image.fromarray(picture.pixels[..., 0] if picture.pixels.shape[2] == 1 else picture.pixels)
    if picture.colour_profile:
        image.info["icc_profile"] = picture.colour_profile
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


def _is_deep(image: Image.Image, path: Path) -> bool:
    """Whether the file has 16-bit pixels, which Pillow would cut down or misread."""
    if image.format == "TIFF" and image.mode in ("RGB", "RGBA", "I;16", "I;16B"):
        return np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) == 16
    with path.open("rb") as file:
        return image.format == "PNG" and file.read(PNG_HEADER_BYTES)[PNG_BIT_DEPTH_AT] == 16


def _read_deep(image: Image.Image, content: bytes) -> Picture:
    tags = dict(image.getexif())
    pixels = np.atleast_3d((imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(content))
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2 and len(image.getbands()) > 1:
        pixels = pixels.transpose(1, 2, 0)
    if tags.get(ExifTags.Base.PhotometricInterpretation) == 0:  # 0 is white
        pixels = ~pixels
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return Picture(np.ascontiguousarray(pixels[::rows, ::columns]), image.info.get("icc_profile"))
