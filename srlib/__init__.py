"""Two ×4 super-resolution papers, AMFSR and MMSR, reproduced and put to the test."""

from typing import TYPE_CHECKING

from srlib.exports import on_first_use

__version__ = "0.1.0"

if TYPE_CHECKING:
    from srlib.data.damage import Damage as Damage
    from srlib.data.resize import shrink as shrink
    from srlib.data.routing import Router as Router
    from srlib.data.routing import TextureClass as TextureClass
    from srlib.data.sets import ImageSet as ImageSet
    from srlib.data.texture import SCALES as SCALES
    from srlib.data.texture import classify as classify
    from srlib.data.texture import fragment_tvats as fragment_tvats
    from srlib.data.texture import fragments as fragments
    from srlib.data.texture import quantile_edges as quantile_edges
    from srlib.data.texture import tvat as tvat
    from srlib.data.texture import vsp as vsp
    from srlib.devices import default_device as default_device
    from srlib.engine.comparison import compare as compare
    from srlib.engine.crops import compare_crops as compare_crops
    from srlib.engine.evaluation import evaluate as evaluate
    from srlib.engine.metrics import Metric as Metric
    from srlib.engine.metrics import Scorer as Scorer
    from srlib.engine.metrics import label_of as label_of
    from srlib.engine.recipes import FAST as FAST
    from srlib.engine.recipes import PAPER as PAPER
    from srlib.engine.recipes import STUDY as STUDY
    from srlib.engine.recipes import Term as Term
    from srlib.engine.upscaling import upscale as upscale
    from srlib.errors import SrlibError as SrlibError
    from srlib.methods.flock import Flock as Flock
    from srlib.methods.flock import Parts as Parts
    from srlib.methods.functions import FOR_TESTING as FOR_TESTING
    from srlib.methods.functions import random_shift as random_shift
    from srlib.methods.functions import shifted as shifted
    from srlib.methods.mmsr import PAPERS_MODELS as PAPERS_MODELS
    from srlib.methods.mmsr import model_x_y as model_x_y
    from srlib.methods.mmsr import train_mmsr as train_mmsr
    from srlib.methods.rivals import SAMPLERS as SAMPLERS
    from srlib.methods.rivals import rival_search as rival_search
    from srlib.methods.search import mfs as mfs
    from srlib.methods.space import Dimension as Dimension
    from srlib.methods.space import Space as Space
    from srlib.methods.surface import Surface as Surface
    from srlib.networks import EDSR as EDSR
    from srlib.networks import EUSR as EUSR
    from srlib.networks import MFSR as MFSR
    from srlib.networks import MMSR as MMSR
    from srlib.networks import PPON as PPON
    from srlib.networks import PRESETS as PRESETS
    from srlib.networks import SRGAN as SRGAN
    from srlib.networks import VDSR as VDSR
    from srlib.networks import Bicubic as Bicubic
    from srlib.networks import EnhanceNet as EnhanceNet
    from srlib.networks import count_parameters as count_parameters
    from srlib.networks.layers import bicubic_skip as bicubic_skip
    from srlib.networks.layers import start_at_zero as start_at_zero
    from srlib.networks.mfsr import MFSRNetwork as MFSRNetwork
    from srlib.networks.modules import Sobel as Sobel
    from srlib.networks.routed import with_exits as with_exits
    from srlib.runs.training import train as train
    from srlib.weights.exporting import export as export
    from srlib.weights.files import load_model as load_model
    from srlib.weights.files import save_model as save_model
else:
    __getattr__, __dir__, __all__ = on_first_use(__name__)
