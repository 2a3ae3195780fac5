import importlib.util

import numba
import pytest

SOURCE = "from streamer.estimators.kernel import jit_kernel\n@jit_kernel\ndef add_one(value):\n    return value + 1\n"


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that imports a new copy of a kernel. Its only usable cache is `tmp_path / "__pycache__"`."""
    (tmp_path / "toy.py").write_text(SOURCE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "toy.py"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def load_kernel():
        spec = importlib.util.spec_from_file_location("toy", tmp_path / "toy.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module.add_one

    return load_kernel


def test_kernel_runs_without_a_cache_directory(tmp_path, load_kernel):
    (tmp_path / "__pycache__").touch()
    assert load_kernel()(1) == 2


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_replaced(tmp_path, load_kernel, suffix):
    load_kernel()(1)
    (path,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(b"")
    assert load_kernel()(1) == 2 and path.stat().st_size


def test_failed_save_leaves_no_index_entry_for_other_code(tmp_path, load_kernel):
    load_kernel()(1)
    (path,) = tmp_path.glob("__pycache__/*.nbc")
    path.unlink()
    path.mkdir()
    assert load_kernel()(1) == 2 and not list(tmp_path.glob("__pycache__/*.nbi"))
