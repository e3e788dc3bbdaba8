import os
import subprocess
import sys
from pathlib import Path

import temporal as tp


def test_kernels_work_when_no_cache_can_be_written(tmp_path):
    # Numba may look only in a folder beneath a plain file, which even root cannot make.
    (tmp_path / "file").touch()
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    script = "import temporal as tp; print(tp.evaluate(tp.points('s', time='t'), [{'t': 7}])['_end'][0])"
    root = Path(tp.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], env=environment, cwd=root, capture_output=True)
    assert done.stdout.strip() == b"8", done.stderr
