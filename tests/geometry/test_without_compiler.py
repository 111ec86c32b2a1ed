import os
import subprocess
import sys


def test_the_variable_that_turns_the_compiler_off_is_named():
    done = subprocess.run(
        [sys.executable, "-c", "from dspherelets import fit"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        capture_output=True,
        text=True,
    )
    assert "SettingError" in done.stderr
    assert "NUMBA_DISABLE_JIT" in done.stderr.splitlines()[-1]
