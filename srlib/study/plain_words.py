"""The papers, their claims and our controls, for a reader who knows none of the project's words."""

PAPERS = """\
- **AMFSR** ([doi:10.1007/s11063-024-11660-7](https://doi.org/10.1007/s11063-024-11660-7)) adds two modules to the \
network ESRGAN, one for edges and one for refining features. An optimiser called sparrow search then picks its depth \
and its loss weights. The paper says that the result is smaller, faster and better than ESRGAN.
- **MMSR** ([doi:10.1007/978-3-030-30709-7_16](https://doi.org/10.1007/978-3-030-30709-7_16)) cuts a picture into \
squares, gives each a texture score, and sends it to one of three sizes of the network SRGAN. The paper says that this \
trains faster than one SRGAN, at no cost in quality."""

MEASURES = (
    "PSNR is a picture's fidelity, in decibels, and higher is better. LPIPS is how different it looks, and lower is "
    "better. Brackets hold 95% intervals."
)

CLAIMS_IN_WORDS = {
    "A1": "AMFSR, which is six blocks shallower, has fewer parameters than ESRGAN",
    "A2": "AMFSR takes less time than ESRGAN to enlarge a picture",
    "A3": "ESRGAN's pictures look closer to the original than three older networks', at a cost in PSNR",
    "A4": "AMFSR's two modules together beat either one alone",
    "A5": "The two modules work best beside the main network, not in line with it",
    "A6": "An extra training loss for the edge module improves the pictures",
    "A7": "The search arrives at the paper's 17 blocks and its loss weights",
    "A8": "17 blocks are the best depth for AMFSR",
    "A9": "The search improves every score on every test set",
    "A10": "Each of the paper's three changes to sparrow search makes it a better optimiser",
    "A11": "AMFSR has a better LPIPS than its rivals on the test set Set5",
    "A12": "AMFSR beats its rivals in three scores on the test sets Set14 and BSD100",
    "A13": "AMFSR beats its rivals in four scores on the test set DIV2K",
    "A14": "AMFSR's edge module sharpens edges, and its other module costs little time",
    "A15": "The search can shrink and tune other networks too",
    "M1": "MMSR trains faster than SRGAN on one machine, at no cost in quality",
    "M2": "MMSR trains faster still on three machines, at no cost in quality",
    "M3": "MMSR's pictures look nearly as good as SRGAN's, and better than plain interpolation",
    "M4": "MMSR's texture score works best with the threshold that the paper chose",
    "M5": "MMSR's texture score tells hard squares from easy ones better than their variance does",
    "M6": "Smooth and busy squares each do best with the network that the paper names for them",
    "M7": "Busy squares need longer training than smooth ones",
    "M8": "In a limited time, a shallow SRGAN can beat the deep one",
    "M9": "MMSR's texture score takes next to no time",
    "M10": "Overlapping the squares removes the seams between them",
    "M11": "Any network can take SRGAN's place in MMSR",
}

# The claims that come with a number, as the figure names them.
EFFECTS_IN_WORDS = {
    "A1": "AMFSR: fewer parameters than ESRGAN",
    "A2": "AMFSR: less time than ESRGAN",
    "A4": "AMFSR: gain from two modules over one",
    "A5": "AMFSR: gain from the modules' placing",
    "A6": "AMFSR: gain from the extra loss",
    "A8": "AMFSR: gain from 17 blocks over 23",
    "M1": "MMSR: faster training on one machine, quality aside",
    "M2": "MMSR: faster training on three machines",
}

# Each known truth, and where its interval must lie.
CONTROLS_IN_WORDS = {
    "C1": ("AMFSR with 17 blocks has a higher PSNR than with one, in dB", "above 0"),
    "C2": ("AMFSR's second stage of training, which aims at looks, lowers its LPIPS", "below −0.05"),
    "C3": ("A trained SRGAN has a higher PSNR than plain interpolation, in dB", "above 0"),
    "C4": ("Squares with more variance are enlarged with larger errors, in rank correlation", "above 0"),
    "C5": ("A deep SRGAN beats a shallow one on the kind of squares that both trained on", "above 0"),
    "C6": ("A deep SRGAN has a lower LPIPS than a shallow one after as many steps", "below 0"),
    "C7": ("SRGAN's second stage of training lowers its LPIPS", "below −0.05"),
    "C8": ("Training the search's candidates again ranks them alike, in rank correlation", "above 0"),
    "C9": ("The search's brief trainings rank candidates as whole ones do, in rank correlation", "above 0"),
    "C10": ("A standard optimiser ends with a lower log error than random guessing", "below 0"),
}
