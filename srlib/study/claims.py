"""The papers' claims, the notebook that judges each, and the known truths that it must find first."""

from typing import NamedTuple


class Claim(NamedTuple):
    words: str
    notebook: str


_BY_NOTEBOOK = {
    "01_amfsr_architecture": {
        "A1": "AMFSR has 23.9% fewer parameters than ESRGAN",
        "A2": "AMFSR takes 14.7% less time than ESRGAN",
        "A14": "The edge module sharpens edges, and the refine module is cheap",
    },
    "02_amfsr_base_model": {"A3": "ESRGAN's LPIPS is below VDSR's, EDSR's and EnhanceNet's, at a cost in PSNR"},
    "03_amfsr_ablation": {
        "A4": "Two modules beat one",
        "A5": "Both modules in parallel is the best wiring",
        "A6": "The edge loss helps",
    },
    "04_mfs_optimiser": {"A10": "PSO, the tent map and Eq. 13 each improve sparrow search"},
    "05_amfsr_search": {
        "A7": "The search finds 17 blocks and the paper's loss weights",
        "A9": "The search improves every metric on every set",
        "A15": "The search can compress and tune other models",
    },
    "06_amfsr_rrdb_compression": {"A8": "17 blocks are the best depth"},
    "07_amfsr_metric_tables": {
        "A11": "AMFSR has the best LPIPS on Set5",
        "A12": "AMFSR has the best PSNR, SSIM and LPIPS on Set14 and BSD100",
        "A13": "AMFSR is best on all four metrics on DIV2K",
    },
    "08_mmsr_tvat_threshold": {
        "M4": "5 is the best threshold for TVAT",
        "M5": "TVAT tells difficulty better than variance does",
    },
    "09_mmsr_model_selection": {
        "M6": "The best model differs by texture class, as the paper names them",
        "M7": "Complex textures need longer training",
    },
    "10_mmsr_training_time": {
        "M1": "MMSR trains 1.62 times as fast as SRGAN on one node, without decreasing quality",
        "M2": "MMSR trains 2.9 times as fast on three nodes, without decreasing quality",
        "M8": "In a limited time, a shallow model (2-2) can beat the deep one (16-8)",
    },
    "11_mmsr_reconstruction": {
        "M3": "MMSR's perceived quality is near SRGAN's, and bicubic's is the worst",
        "M9": "TVAT costs next to nothing",
        "M10": "Overlap removes the seams",
        "M11": "Any network can be plugged in",
    },
}
_CLAIMS = {name: Claim(words, notebook) for notebook, own in _BY_NOTEBOOK.items() for name, words in own.items()}
CLAIMS = {name: _CLAIMS[name] for name in sorted(_CLAIMS, key=lambda name: (name[0], int(name[1:])))}
OVERVIEW = "14_verdicts"
NOTEBOOKS = {"00_start_here", *_BY_NOTEBOOK, "12_routed_amfsr", "13_your_own_idea", OVERVIEW}

CONTROLS = {
    "C1": "17 blocks beat 1 in PSNR",
    "C2": "Stage 2 lowers BSD100's LPIPS by at least 0.05",
    "C3": "SRGAN beats bicubic in PSNR after the pixel stage",
    "C4": "Fragments with more variance have larger errors",
    "C5": "SRGAN's 16 blocks beat 2 on the fragments that they trained for",
    "C6": "SRGAN 16-8 beats 2-2 in LPIPS at equal steps",
    "C7": "Stage 2 lowers SRGAN's LPIPS by at least 0.05",
    "C8": "Two seeds rank the search's points alike",
    "C9": "The search's shortcut ranks points as separate trainings do",
    "C10": "CMA-ES beats random search on the test functions",
}

CAVEAT = (
    f"{len(CLAIMS)} claims are judged at once, each at 5%, so chance alone may decide one or two of them. "
    "A verdict holds at its scale and no further: a narrow network trained for minutes says little of one that is "
    "64 wide and trained for 1.4 million steps, as AMFSR is."
)
