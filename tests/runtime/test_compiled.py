import gc
import subprocess
import sys

import numba
import numpy as np
import pytest

from cutwise.runtime.compiled import compiled_builder, dot
from cutwise.runtime.jit import compiling_meanwhile


@pytest.mark.parametrize("inner", [dot, compiled_builder(lambda first, second: first + second)])
def test_an_inner_loop_called_from_python_raises(inner):
    with pytest.raises(TypeError, match="Call it from a @compiled function"):
        inner(np.ones(3), np.ones(3))


def test_numba_is_not_imported_until_compiled_code_is_called():
    script = "import sys, cutwise.learn.svm.tuning, cutwise.signals.features; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_second_process_rehearses_only_if_the_block_compiles(tmp_path, monkeypatch):
    done = tmp_path / "done"
    (tmp_path / "rehearsal.py").write_text(f"def run():\n    open({str(done)!r}, 'w').close()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    from rehearsal import run

    add = numba.njit(lambda x: x + 1)
    for compiles in (True, False):
        with compiling_meanwhile(run):
            assert add(1) == 2
        assert done.exists() == compiles
        assert gc.isenabled()
        done.unlink(missing_ok=True)
