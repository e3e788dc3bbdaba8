import runpy
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parents[2] / "samples"


def load_sample(name):
    """A sample's globals. As when it is run, it can import its neighbours."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SAMPLES)
        return runpy.run_path(str(SAMPLES / f"{name}.py"))
