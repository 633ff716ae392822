import pytest

from spectral_core.kernels.cpu.compiling import kernel

DAMAGES = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: (
        content[: len(content) // 2].ljust(len(content) - 20, b"\0") + content[-20:]
    ),
}


def doubled(x):
    return 2 * x


def loads_from_cache():
    compiled = kernel()(doubled)
    assert compiled(21) == 42
    return bool(compiled.stats.cache_hits)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_compiled_again_and_mended(monkeypatch, tmp_path, suffix, damage):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert not loads_from_cache()
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert [loads_from_cache(), loads_from_cache()] == [False, True]
