import gc
import os
import re
from importlib import metadata
from pathlib import Path

import pytest

IMPORTED_AS = {"scikit-learn": "sklearn", "xgboost-cpu": "xgboost"}

# With a test process on every core, threads that spin while they wait only slow the others.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Thousands of tests and the compiler keep so many objects alive that frequent collections take much of the time.
gc.set_threshold(100_000)


def required_modules():
    """Those of every extra that `test` takes in, which is all but three."""
    wanted = [line for line in metadata.requires("fastfusion") if not re.search("extra == .(bench|docs|lint).", line)]
    names = {re.match(r"[\w-]+", line)[0].lower() for line in wanted}
    return {IMPORTED_AS.get(name, name.replace("-", "_")) for name in names} | {"distributed"}


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return failing_if_a_package_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return failing_if_a_package_is_missing((yield))


def failing_if_a_package_is_missing(report):
    """In CI everything is installed, so such a skip would hide a broken import."""
    missing = report.skipped and os.environ.get("CI") and re.search(r"could not import .(\w+)", str(report.longrepr))
    if missing and missing[1] in required_modules():
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]}, though the test extra installs it"
    return report


@pytest.fixture(scope="session")
def shared_data():
    """Real model outputs that are kept beside the checkout, not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data sets are not beside this checkout")
    return folder


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="leave out the slow tests, and all cases but one of the others"
    )


def pytest_collection_modifyitems(config, items):
    """The quick tier runs each test that is not slow, on the middle one of its cases."""
    if not config.getoption("--quick"):
        return
    cases = {}
    for item in items:
        if not item.get_closest_marker("slow"):
            cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    items[:] = [each[len(each) // 2] for each in cases.values()]
