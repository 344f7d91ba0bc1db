"""Warming up, and the cache of kernels on disk."""

import contextlib
import os
import shutil
import subprocess
import sys
import threading
import time
import zipfile

import numba
import numpy as np
import pytest
from serving_tools import finish, needs_fork, run, scenario

import fastfusion as ff
from fastfusion.engine.runtime import cache, helpers, notice
from fastfusion.engine.runtime.compiler import Compiled, ask_helpers
from fastfusion.engine.stages import finish as finishing
from fastfusion.selection import ahead
from fastfusion.wrappers import wrapper

pytestmark = pytest.mark.slow


@pytest.fixture
def install(baked, tmp_path):
    return baked.copy(tmp_path / "install")


@contextlib.contextmanager
def read_only(folder):
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        yield
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)
    assert sorted(folder.rglob("*")) == sorted(paths[1:])


def replace_in(file, old, new):
    text = file.read_text(encoding="utf-8")
    assert old in text
    file.write_text(text.replace(old, new), encoding="utf-8")


@pytest.mark.parametrize(
    ("file", "old", "new", "renames"),
    [
        ("simd/maths.py", "import math\n", "import math  # edited\n", True),
        ("stages/driver.py", "Returns 0, or", "Gives 0, or", True),
        ("stages/plan.py", "BAD_VALUE = 0, 1, 2", "BAD_VALUE = 0, 1, 4", True),
        ("stages/plan.py", "    out_run_step: int\n", "    out_run_step: int\n    added: int\n", True),
        ("runtime/compiler.py", '"fastmath": False', '"fastmath": True', True),
        ("runtime/threads.py", "_CHUNK = ", "_CHUNK = 2 * ", False),
    ],
)
def test_an_edit_renames_the_kernels_that_depend_on_it(baked, install, file, old, new, renames):
    replace_in(install.root / "fastfusion" / "engine" / file, old, new)
    before, after = (run("starting", "print_a_name", **each.environment()) for each in (baked, install))
    assert (before != after) == renames


@pytest.mark.parametrize(("switch", "expected"), [("enable", "True"), ("disable", "False")])
def test_importing_leaves_the_garbage_collector_as_it_was(switch, expected):
    code = f"import gc; gc.{switch}(); del gc.disable, gc.freeze; import fastfusion; print(gc.isenabled())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == expected


def test_importing_compiles_and_loads_nothing():
    run("starting", "importing")


def test_after_warmup_nothing_compiles():
    run("starting", "everything_after_warmup")


@pytest.mark.parametrize("name", ["blend", "LogStacker", "adaptive", "decision_templates"])
def test_warmup_takes_a_combiners_name(name):
    assert run("starting", "after_warming_up", name) == "[]"


@pytest.mark.parametrize(
    ("arguments", "message"), [((["medain"],), "rule must be one of"), ((None, ["int32"]), "dtype must be")]
)
def test_warmup_refuses_unknown_names(arguments, message):
    with pytest.raises(ValueError, match=message):
        ff.warmup(*arguments)


def test_warmup_bakes_the_parallel_driver_for_its_own_install(install, tmp_path):
    (driver,) = install.kernels.glob("*parallel*")
    driver.unlink()
    (tmp_path / "fastfusion").mkdir()
    (tmp_path / "fastfusion" / "__init__.py").write_text("raise ImportError('another copy, in the current folder')")
    run("starting", "warm_up_the_mean", tmp_path, **install.environment())
    assert driver.exists()


@needs_fork
def test_a_read_only_install_uses_its_baked_cache(install):
    with read_only(install.root):
        assert run("starting", "read_only", "large", "scorer", **install.environment()) == "0"
        assert run("starting", "read_only_warmup", **install.environment()) == "0"


@needs_fork
def test_a_read_only_install_without_a_cache_or_a_home(install):
    shutil.rmtree(install.kernels)
    with read_only(install.root):
        compiled, warning = run("starting", "read_only", "large", **install.environment()).splitlines()
        assert int(compiled) > 1
        assert "set NUMBA_CACHE_DIR" in warning
        compiled, warning = run("starting", "read_only_warmup", **install.environment()).splitlines()
    assert compiled == "0"
    assert "set NUMBA_CACHE_DIR" in warning


@needs_fork
def test_a_damaged_read_only_cache_is_mended_in_the_users_folder(install, tmp_path):
    next(install.kernels.glob("columns.mean.*")).write_bytes(b"")
    environment = install.environment(HOME=tmp_path / "home")
    with read_only(install.root):
        assert [run("starting", "read_only", **environment) for _ in range(2)] == ["1", "0"]


def test_a_user_without_a_home_gets_no_folder_named_tilde(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr(os.path, "expanduser", lambda path: path)  # as for a uid with no entry in /etc/passwd
    assert [folder.name for folder in cache.folders()] == ["kernels"]


def test_damaged_cache_files_are_replaced(install):
    files = sorted(install.kernels.iterdir())
    contents = [file.read_bytes() for file in files]
    damages = [
        lambda content: content[: len(content) // 2],
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:-900] + bytes([content[-900] ^ 1]) + content[-899:],
        lambda content: contents[contents.index(content) - 1],  # a whole kernel, but another
    ]
    for number, (file, content) in enumerate(zip(files, contents, strict=True)):
        file.write_bytes(damages[number % len(damages)](content))
    assert int(run("starting", "fuse", "large", "scorer", **install.environment())) > 0
    assert run("starting", "fuse", "large", "scorer", **install.environment()) == "0"


def test_four_processes_fill_one_cache(baked, tmp_path):
    meeting, folder = tmp_path / "meeting", tmp_path / "cache"
    meeting.mkdir()
    environment = baked.environment(NUMBA_CACHE_DIR=folder)
    with contextlib.ExitStack() as stack:
        racers = [stack.enter_context(scenario("starting", "race", meeting, n, **environment)) for n in range(4)]
        assert min(int(finish(racer)) for racer in racers) > 0
    assert run("starting", "race", meeting, 0, **environment) == "0"
    assert {file.suffix for file in (folder / "fastfusion").iterdir()} == {".nbc"}


def test_an_upgrade_never_runs_a_stale_kernel(install):
    """The change is to a function that the kernel inlines from another file, which Numba's own cache misses."""
    assert run("starting", "print_a_mean", **install.environment()) == "0.5"
    (stale,) = install.kernels.glob("columns.mean.*")
    total = "return tile.weights[tile.members]"
    replace_in(install.root / "fastfusion" / "engine" / "stages" / "tile.py", total + "\n", total + " * 2\n")
    assert run("starting", "print_a_mean", **install.environment()) == "0.25"
    assert not stale.exists()


def test_an_upgrade_under_a_running_process_does_not_name_old_code_as_new(install):
    file = install.root / "fastfusion" / "engine" / "simd" / "lanes.py"
    old = run("starting", "upgraded_while_running", file, **install.environment())
    assert run("starting", "upgraded_while_running", "", **install.environment()) != old


def test_an_upgrade_inside_a_zip_archive_is_noticed(install, tmp_path):
    names = []
    for _ in range(2):
        with zipfile.ZipFile(tmp_path / "app.zip", "w") as archive:
            for file in [*install.root.rglob("*.py"), *install.root.rglob("*.pyi")]:
                archive.write(file, file.relative_to(install.root))
        names.append(run("starting", "print_a_name", **install.environment(PYTHONPATH=tmp_path / "app.zip")))
        replace_in(install.root / "fastfusion" / "engine" / "program.py", "_FEW = ", "_FEW = 2 * ")
    assert names[0] != names[1]


def test_another_processor_gets_kernels_of_its_own(baked):
    names = {run("starting", "print_a_name", **baked.environment(NUMBA_CPU_NAME=name)) for name in (None, "generic")}
    assert len(names) == 2


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    """For two small kernels, which one helper is then worth starting for."""
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path])
    monkeypatch.setattr(helpers, "_KERNELS_FOR_EACH", 1)
    monkeypatch.setattr(helpers, "allowed_threads", lambda threads: threads or 2)
    monkeypatch.setattr(finishing.blank, "_loaded", {})
    return [finishing.blank.variant(np.dtype(dtype)) for dtype in ("f4", "f8")]


@pytest.fixture
def compiled_here(monkeypatch):
    names, compile = [], Compiled.compile
    monkeypatch.setattr(Compiled, "compile", lambda self, name: (names.append(name), compile(self, name))[1])
    return names


def test_a_helper_compiles_from_the_end_of_the_list(empty_cache, compiled_here, monkeypatch):
    monkeypatch.setattr(helpers, "_START", f"print('a banner', end=''); {helpers._START}")  # as a sitecustomize might
    threads = threading.active_count()
    helpers.compile_all(empty_cache)
    assert compiled_here == ["float32"]
    assert all(cache.load(*variant.key) and variant.name in variant.compiled._loaded for variant in empty_cache)
    assert threading.active_count() == threads


@pytest.mark.parametrize("fault", ["dies", "cannot start", "is not Python"])
def test_what_a_helper_does_not_deliver_is_compiled_here(empty_cache, compiled_here, monkeypatch, tmp_path, fault):
    if fault == "dies":
        monkeypatch.setattr(helpers, "_START", "raise SystemExit")
    else:
        monkeypatch.setattr(sys, "executable", str(tmp_path / ("python" if fault == "cannot start" else "uwsgi")))
    helpers.compile_all(empty_cache)
    assert compiled_here == ["float32", "float64"]


def test_helpers_start_only_when_a_kernel_is_missing_and_end_with_the_block(empty_cache, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: (started.append(popen(*a, **k)), started[-1])[1])
    with helpers.compiling_ahead(lambda: empty_cache):
        pass
    with helpers.compiling_ahead(lambda: empty_cache, threads=1):
        assert ask_helpers.get()(("a", "missing", "kernel")) is None
    assert not started
    with contextlib.suppress(KeyboardInterrupt), helpers.compiling_ahead(lambda: empty_cache):
        ask_helpers.get()(("a", "missing", "kernel"))
        raise KeyboardInterrupt
    assert [helper.returncode is not None for helper in started] == [True]


def test_of_nested_blocks_the_outermost_with_work_has_the_helpers(empty_cache, monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: (started.append(popen(*a, **k)), started[-1])[1])
    with helpers.compiling_ahead(list), helpers.compiling_ahead(lambda: empty_cache):
        ask_helpers.get()(("a", "missing", "kernel"))
        assert len(started) == 1
        with helpers.compiling_ahead(lambda: empty_cache):
            ask_helpers.get()(("another", "missing", "kernel"))
    assert len(started) == 1


@pytest.mark.parametrize("model", [ff.Blend(), ff.Calibrated(ff.Blend(["median", "log_pool"]))], ids=repr)
def test_a_wrapper_lists_most_of_its_kernels_beforehand(model, monkeypatch):
    profiles, y = ff.datasets.load_digits_ensemble()
    listed, used, handle = [], set(), Compiled.handle
    monkeypatch.setattr(wrapper, "compiling_ahead", lambda wanted, _: contextlib.nullcontext(listed.extend(wanted())))
    monkeypatch.setattr(Compiled, "handle", lambda self, name: (used.add((self, name)), handle(self, name))[1])
    model.fit(profiles[:600], y[:600])
    assert len(used & set(listed)) > 0.7 * len(used | set(listed))


def test_a_comparison_lists_most_of_its_kernels_beforehand(monkeypatch):
    profiles, y = ff.datasets.load_digits_ensemble()
    listed, used, handle = [], set(), Compiled.handle
    monkeypatch.setattr(ahead, "compiling_ahead", lambda wanted, _: contextlib.nullcontext(listed.extend(wanted())))
    monkeypatch.setattr(Compiled, "handle", lambda self, name: (used.add((self, name)), handle(self, name))[1])
    ff.compare(profiles[:600], y[:600], cv=2)
    assert len(used & set(listed)) > 0.8 * len(used | set(listed))


@pytest.mark.parametrize(("where", "notices"), [("terminal", 1), ("notebook", 1), ("log", 0)])
def test_a_long_wait_for_the_compiler_is_announced_once(where, notices, monkeypatch, capsys):
    monkeypatch.setattr(notice, "_wait", notice._Wait())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    with notice.waiting_for_the_compiler():
        pass
    assert not capsys.readouterr().err
    monkeypatch.setattr(notice, "_PATIENCE", 0.1)
    for _ in range(8):  # short compilations add up to one wait
        with notice.waiting_for_the_compiler():
            time.sleep(0.04)
    assert capsys.readouterr().err.count("compiling kernels") == notices
