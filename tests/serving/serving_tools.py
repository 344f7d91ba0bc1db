"""Running scenarios in processes of their own, since most faults here end in a hang or an abort."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
PATIENCE = 240  # seconds: enough to compile every kernel on a busy machine
SKIPPED = 77

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def environment(**changes):
    """This process's environment, in which None removes a variable."""
    merged = {**os.environ, "NUMBA_NUM_THREADS": 4, "OPENBLAS_NUM_THREADS": 1, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


@contextlib.contextmanager
def started(*arguments, cwd=None, pass_fds=(), **changes):
    """A Python process that does not outlive the block, and nor do its children."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment(**changes),
        cwd=cwd,
        pass_fds=pass_fds,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            if hasattr(os, "killpg"):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()


def finish(process):
    """The output of a process, which must succeed."""
    output, errors = process.communicate(timeout=PATIENCE)
    if process.returncode == SKIPPED:
        pytest.skip(output)
    assert process.returncode == 0, f"exit status {process.returncode}\n{output[-2000:]}\n{errors[-4000:]}"
    return output.strip()


def scenario(script, name, *arguments, **changes):
    """Start the function `name` of a script in scenarios/. A warning there is an error."""
    return started("-W", "error::UserWarning", HERE / "scenarios" / f"{script}.py", name, *arguments, **changes)


def run(script, name, *arguments, **changes):
    with scenario(script, name, *arguments, **changes) as process:
        return finish(process)
