"""The Numba kernels of a residual block, and their buffer allocator."""

import pytest

from dgap_bench.detectors.optimized.cpu import strips, vectors
from dgap_bench.detectors.optimized.cpu.memory import allocate
from helpers.detectors import check_cpu_block, run_script


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("frame_count", [3, 29, 30, 31, 32, 89, 90, 91])
@pytest.mark.parametrize(
    ("in_channels", "out_channels", "broadcast"),
    [(1, 32, False), (1, 64, True), (32, 32, False), (32, 64, False), (64, 32, False), (32, 24, False), (8, 8, False)],
)
def test_block_matches_reference_at_strip_boundaries(in_channels, out_channels, broadcast, frame_count, thread_count):
    check_cpu_block(in_channels, out_channels, broadcast, frame_count, thread_count)


@pytest.mark.slow
@pytest.mark.skipif(vectors.LANES == 8, reason="the other tests already use AVX2's width")
def test_block_matches_reference_with_avx2_vectors():
    script = """
from dgap_bench.detectors.optimized.cpu.vectors import LANES
from helpers.detectors import check_cpu_block

assert LANES == 8
for channels in (1, 32), (32, 32), (32, 64):
    check_cpu_block(*channels, False, 91, 3)
"""
    run_script(script, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")


def test_numba_cache_key_includes_dependency_hash():
    check_cpu_block(1, 32, False, 3, 1)
    # Numba's key for an entry point is its signature, the processor and its own file.
    for entry_point in (strips.forward, strips.backward):
        assert {signature[-1].value for signature in entry_point.signatures} == {strips._CACHE_KEY}


def test_buffer_is_reused_only_after_last_view_is_freed():
    first = allocate(1234, 5)
    address, view = first.data_ptr(), first[7:].numpy()
    del first
    second = allocate(1234, 5)
    assert second.data_ptr() != address
    del view
    assert allocate(5, 1234).data_ptr() == address
    assert address % 64 == 0
