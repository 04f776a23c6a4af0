"""`srlib` and `srlib.study` offer their names from one import each, and load nothing until one is used."""

import subprocess
import sys

import pytest

import srlib
import srlib.study
from srlib.storage import CHECKOUT


@pytest.mark.parametrize("package", [srlib, srlib.study])
def test_every_name_that_a_package_offers_is_there(package):
    names = {}
    exec(f"from {package.__name__} import *", names)
    assert names.keys() - {"__builtins__"} == set(dir(package))
    with pytest.raises(AttributeError, match="no attribute 'upscael'"):
        _ = package.upscael


def test_a_name_is_the_very_object_of_its_home():
    from srlib.engine.upscaling import upscale
    from srlib.study.notebook import Study

    assert srlib.upscale is upscale
    assert srlib.study.Study is Study
    assert srlib.study.tables is sys.modules["srlib.study.tables"]


def test_the_profiles_need_the_standard_library_alone():
    program = "from srlib.study import PROFILES; print(*PROFILES)"
    done = subprocess.run([sys.executable, "-S", "-c", program], cwd=CHECKOUT, capture_output=True, text=True)
    assert done.stdout == "smoke quick cpu gpu paper\n", done.stderr
