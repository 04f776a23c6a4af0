"""With this folder on PYTHONPATH, every new Python that may see a GPU runs on the simulated one."""

import os
import sys
from pathlib import Path

if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1") and "resource_tracker" not in " ".join(sys.orig_argv):
    sys.path.append(str(Path(__file__).parents[1]))
    from simulated_card import Card

    card = Card(os.environ["SIMULATED_CARD"]).__enter__()
