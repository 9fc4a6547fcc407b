"""Threads, processes, imports and the compiler's cache."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import sksom
from sksom import ReSTMap


def answers(n_jobs):
    X = np.random.default_rng(0).normal(size=(20_000, 20)).astype(np.float32)
    som = ReSTMap((15, 15), n_jobs=n_jobs, random_state=0).fit(X)
    return np.r_[som.prototypes_.ravel(), som.energy(X), som.score_samples(X)]


def run_python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, text=True, timeout=300, **options).strip()


@pytest.mark.parametrize("n_jobs", [None, 3, -1])
def test_the_number_of_threads_does_not_change_the_map(n_jobs):
    assert_array_equal(answers(n_jobs), answers(1))


def test_concurrent_fits_agree_and_give_blas_its_threads_back():
    expected, before = answers(1), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(answers, [2] * 8):
            assert_array_equal(result, expected)
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
def test_a_forked_process_can_fit():
    expected = answers(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(answers, [2]).get(timeout=120), expected)


def test_a_joblib_worker_takes_its_share_where_blas_cannot_be_seen():
    """threadpoolctl does not know Accelerate, on macOS."""
    code = """
from sksom._base import threads
threads._n_cores = lambda: 8
found = threads._libraries().select(user_api="openmp")
threads._libraries = lambda: found
with threads._process_limit.held() as allowed:
    print(allowed)
"""
    assert run_python(code, env=os.environ | {"OMP_NUM_THREADS": "1"}) == "1"


def test_import_loads_no_optional_library():
    code = "import sksom, sys; print({'torch', 'matplotlib', 'dask'} & set(sys.modules))"
    assert run_python(code) == "set()"


def test_a_later_process_compiles_nothing():
    ReSTMap(backend="numba").fit(np.eye(4))
    code = """
import numpy, sksom
from numba.core.event import install_recorder
with install_recorder("numba:compile") as recorder:
    sksom.ReSTMap(backend="numba").fit(numpy.eye(4))
print(len(recorder.buffer))
"""
    assert run_python(code) == "0"


def test_a_small_table_waits_for_no_compiler(tmp_path):
    code = """
import numpy, sksom
for dtype in "fd":
    X = numpy.random.default_rng(0).normal(size=(1000, 20)).astype(dtype)
    som = sksom.ReSTMap().fit(X).partial_fit(X[:50])
    som.score_samples(X), som.transform(X), som.energy(X)
sksom.SOMOutlierDetector().fit(X[:300]).explain(X)
"""
    run_python(code, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)})
    assert not list(tmp_path.rglob("*.nbi"))


def test_an_upgrade_may_rename_what_a_cached_kernel_takes(tmp_path):
    source = """
from collections import namedtuple
from sksom._base.jit import kernel
{0} = namedtuple("{0}", "value")
@kernel
def doubled(record):
    return 2 * record.value
print(doubled({0}(21)))
"""
    for name in ["Record", "Renamed"]:
        (tmp_path / "module.py").write_text(source.format(name))
        assert run_python("import module", cwd=tmp_path) == "42"
    assert list(tmp_path.rglob("*.nbi"))


def test_an_installation_with_nowhere_to_write(tmp_path):
    package = tmp_path / "sksom"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(sksom.__file__).parent, package, ignore=ignored)
    # A file in a folder's place stops even root, whom permissions do not.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    blocker = package / "__pycache__"
    env = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker)
    )
    code = """
import numpy, sksom
sksom._base.copies.row_keys(numpy.zeros((2**17, 1)))  # a kernel that compiles quickly
print(sksom.__file__)
"""
    assert run_python(code, env=env, cwd=tmp_path) == str(package / "__init__.py")
    assert not list(tmp_path.rglob("*.nbi"))
