"""A digest of code follows all that it can reach, and nothing that is incidental."""

import random
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import srlib
from srlib.engine.loop import TrainingStep
from srlib.engine.recipes import FAST
from srlib.networks import MFSR
from srlib.runs.reach import Reach
from srlib.storage import CHECKOUT

AMFSR = MFSR(1, 4, "parallel", "parallel", skip=True)


def test_names_comments_and_layout_are_in_no_digest():
    def digest_of(source):
        exec(textwrap.dedent(source), names := {})
        return Reach(names["f"]).digest

    plain = digest_of("K = 2\ndef g(x): return K * x\ndef f(x):\n    y = g(x)\n    return y + 1")
    reworded = """
        FACTOR = 2
        def doubled(x: int) -> int:
            "Twice as much."
            return FACTOR * x
        def f(x):
            twice = doubled(
                x,  # the input
            )
            return twice + 1
    """
    assert plain == digest_of(reworded) != digest_of(reworded.replace("= 2", "= 3"))


def test_a_librarys_own_state_is_in_no_digest():
    draws = [random.random, random.choice, np.random.rand]
    before = Reach(draws).digest
    random.random(), np.random.rand()
    assert Reach(draws).digest == before


def test_using_srlib_changes_no_digest(photos, tmp_path):
    """Or each run would take its samples again, and repeat the probes that call srlib."""
    used = [srlib.train, srlib.upscale, srlib.evaluate, srlib.mfs, TrainingStep]
    before = Reach(used).digest
    trained = srlib.train(photos, tmp_path / "run", AMFSR, recipe=FAST.sized(1, 1, batch=2, patch=8))
    srlib.evaluate(trained.model, photos, "psnr")
    assert Reach(used).digest == before


@pytest.mark.parametrize(
    ("in_package", "body"),
    [
        ("", "from kit import part; return part.value()"),
        ("", "import kit.part as part; return part.value()"),
        ("from . import part", "import kit; return kit.part.value()"),
        ("from .part import value", "import kit.other; return kit.value()"),
    ],
)
def test_an_import_inside_a_function_is_followed(in_package, body, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/__init__.py").write_text(in_package)
    (tmp_path / "kit/other.py").touch()

    def digest_with(value):
        (tmp_path / "kit/part.py").write_text(f"def value(): return {value}")
        exec(f"def probe(): {body}", names := {})
        found = Reach(names["probe"]).digest
        assert names["probe"]() == value
        for name in ("kit", "kit.part", "kit.other"):
            sys.modules.pop(name, None)
        return found

    assert digest_with(1) == digest_with(1) != digest_with(2)


def test_a_moved_clone_has_the_same_digests(tmp_path):
    shutil.copytree(CHECKOUT / "srlib", tmp_path / "srlib", ignore=shutil.ignore_patterns("*.safetensors"))
    asking = "import srlib; from srlib.runs.reach import Reach; print(srlib.__file__, Reach(srlib.upscale).digest)"
    here, moved = (
        subprocess.check_output([sys.executable, "-c", asking], cwd=clone, text=True).rsplit(maxsplit=1)
        for clone in (CHECKOUT, tmp_path)
    )
    assert here[0] != moved[0] and here[1] == moved[1]
