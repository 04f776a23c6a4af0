"""Draw the README's before-and-after picture: `python tools/readme_picture.py`."""

from skimage import data

import srlib
from srlib.data.resize import shrink
from srlib.storage import CHECKOUT
from srlib.study import plots

original = data.chelsea()[:, :448]
small = shrink(original)
pictures = {
    "before: a quarter of each side": small.repeat(4, axis=0).repeat(4, axis=1),
    "bicubic": srlib.upscale(small, "bicubic"),
    "after: amfsr-lite": srlib.upscale(small, "amfsr-lite"),
    "original": original,
}
plots.use_style()
figure = plots.gallery({name: picture[60:284, 120:344] for name, picture in pictures.items()})
figure.savefig(CHECKOUT / "docs" / "before_and_after.jpg", dpi=120, pil_kwargs={"quality": 92, "subsampling": 0})
