"""What only a real process shows: signals, pipes, a full disk and a missing extra."""

import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

pytestmark = [pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes"), pytest.mark.slow]

FUSE = [sys.executable, "-m", "fastfusion", "fuse", "--rule", "mean", "--quiet"]
ROWS = b"0.25,0.75\n0.875,0.125\n"


def run_after(preparation, *commands):
    script = f"import sys\n{preparation}\nfrom fastfusion.cli import main\nprint([main(c.split()) for c in {commands}])"
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=True)


@pytest.mark.parametrize(("number", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_midway_leaves_the_earlier_file(number, status, save):
    save(ROWS)
    Path("out.csv").write_text("earlier")
    # A test run in the background would otherwise pass on that it ignores Ctrl-C.
    hearing = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(
        [*FUSE, "-", "-o", "out.csv"], stdin=subprocess.PIPE, stderr=subprocess.PIPE, **hearing
    ) as child:
        # More than the command holds at once, so when the pipe has taken it all, some is written.
        child.stdin.write(ROWS * 2_000_000)
        child.stdin.flush()
        child.send_signal(getattr(signal, number))
        assert child.wait(timeout=15) == status
        assert b"Traceback" not in child.stderr.read()
    assert Path("out.csv").read_text() == "earlier"
    if number != "SIGKILL" or sys.platform == "linux":
        assert sorted(os.listdir()) == ["a.csv", "out.csv"]


def test_a_closed_pipe_ends_quietly(save):
    files = save(ROWS * 300_000, ROWS * 300_000)
    with subprocess.Popen([*FUSE, *files], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"0,1\n"
        child.stdout.close()
        assert (child.stderr.read(), child.wait(timeout=15)) == (b"", 141)


def test_a_full_disk_leaves_the_earlier_file(command):
    pytest.importorskip("pyarrow")
    np.save("all.npy", np.repeat(np.random.default_rng(0).dirichlet(np.ones(3), (200_000, 1)), 2, axis=1))
    outputs = ["out.csv", "out.csv.gz", "out.parquet", "out.npy"]
    for name in outputs:
        Path(name).write_text("earlier")
    # A limit on the size of files makes writes fail midway, as a full disk does.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))"
    result = run_after(limit, *(f"fuse all.npy --rule mean -o {name}" for name in outputs))
    assert result.stdout == "[2, 2, 2, 2]\n"
    assert result.stderr.splitlines() == [f"error: {name}: File too large." for name in outputs]
    assert [Path(name).read_text() for name in outputs] == ["earlier"] * 4 and len(os.listdir()) == 5


def test_without_the_extras_npy_works_and_the_rest_names_them():
    profiles = np.random.default_rng(0).dirichlet(np.ones(2), (20, 2))
    np.save("all.npy", profiles)
    np.save("y.npy", np.arange(20) % 2)
    Path("a.csv").write_bytes(ROWS)
    result = run_after(
        "sys.modules.update(dict.fromkeys(['pyarrow', 'pandas', 'matplotlib', 'sklearn']))",
        "fuse all.npy --rule mean -o out.npy",
        "fit all.npy --truth y.npy --combiner dempster_shafer -o model.ffm",
        "rules",
        "fuse a.csv --rule mean -o other.npy",
        "fuse all.npy --rule mean",
        "compare all.npy --truth y.npy --plot out.png",
    )
    assert result.stdout.endswith("[0, 0, 0, 2, 2, 2]\n")
    assert (result.stderr.count('pip install ".[cli]"'), result.stderr.count('pip install ".[plot]"')) == (2, 1)
    np.testing.assert_allclose(np.load("out.npy"), profiles.mean(axis=1), rtol=1e-15)


def test_output_is_utf_8_under_any_locale(save):
    files = save("id,p\n猫,0.25\n", "id,p\n猫,0.75\n")
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([*FUSE, *files], env=environment) == "id,p\n猫,0.5\n".encode()


def test_ctrl_c_is_heard_when_it_comes_with_the_last_bytes_of_an_open_pipe():
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from fastfusion.io.tables.streams import ByteStream\n"
        "stream = ByteStream('-', '-'); print(flush=True); stream.read()"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], bufsize=0, **pipes) as child:
        child.stdin.write(ROWS * 300)
        child.stdout.readline()
        time.sleep(0.2)
        # Stopped, it gets the bytes and the signal at once, as on a busy machine.
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        child.stdin.write(ROWS * 100)
        child.send_signal(signal.SIGINT)
        child.send_signal(signal.SIGCONT)
        assert child.wait(timeout=15) == -signal.SIGINT


def test_a_live_pipe_is_answered_row_by_row():
    pytest.importorskip("pyarrow")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*FUSE, "-", "--wide", "--id", "id"], bufsize=0, **pipes) as child:
        for sent, answers in ((b"id,a,b\nu1,0.25,0.75\n", b"id,score\nu1,0.5\n"), (b"u2,0.125,0.375\n", b"u2,0.25\n")):
            child.stdin.write(sent)
            assert select.select([child.stdout], [], [], 120)[0] and child.stdout.read(100) == answers
        child.stdin.close()
        assert child.wait(timeout=15) == 0


def test_a_closed_standard_error_does_not_fail_a_run():
    np.save("all.npy", np.full((5, 2, 2), 0.5))
    closed, error = os.pipe()
    os.close(closed)
    assert subprocess.run([*FUSE[:-1], "all.npy", "-o", "out.npy"], stderr=error, check=False).returncode == 0
    os.close(error)
    assert np.load("out.npy").shape == (5, 2)
