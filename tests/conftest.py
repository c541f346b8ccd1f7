import gc
import os
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

_QUIET = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=50, derandomize=True, **_QUIET)
settings.register_profile("long", max_examples=5000, **_QUIET)
settings.load_profile(os.environ.get("LAKIT_PROFILE", "quick"))

# Tests run side by side, and tiny networks gain nothing from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Some machines are set not to cache bytecode. Each worker and launched trainer would compile it anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


def pytest_collection_finish():
    """Keep the garbage collector from scanning torch and the collected tests again and again."""
    gc.freeze()


def _path_from(variable, what):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {what}")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def real_files():
    return _path_from("LAKIT_REAL_FILES", "a folder of files from real games")


@pytest.fixture(scope="session")
def field_files():
    return _path_from("LAKIT_FIELD_FILES", "a folder of logs, exports and other files from real projects")


@pytest.fixture(scope="session")
def stock_56():
    return _path_from("LAKIT_STOCK_56", "the train.py of your own 5.6 engine")


@pytest.fixture(scope="session")
def stock_55():
    return _path_from("LAKIT_STOCK_55", "the train.py of your own 5.5 engine")


_BROWSER_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1200,1000"
)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    webdriver = pytest.importorskip("selenium.webdriver")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    for flag in (*_BROWSER_FLAGS.split(), *as_root, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser
