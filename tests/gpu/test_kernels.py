"""The Triton kernels of a residual block. Without a GPU, they are compiled and run in Triton's interpreter."""

import subprocess
import sys

import pytest
import torch

from dgap_bench.detectors.models.encoder import ResidualBlock
from helpers.detectors import check_gpu_block, run_script
lazy from dgap_bench.detectors.optimized.cuda import encoder as cuda_encoder

triton = pytest.importorskip("triton")

BLOCKS = [(1, 32, False), (1, 32, True), (32, 24, False), (24, 24, False), (32, 64, False), (64, 64, False)]


@pytest.mark.slow
def test_interpreted_block_matches_reference():
    script = f"""
from helpers.detectors import check_gpu_block

for block in {BLOCKS[1:4]}:
    check_gpu_block(*block, 7, "cpu")
"""
    run_script(script, TRITON_INTERPRET="1")


@pytest.mark.slow
def test_kernels_compile_for_ampere(monkeypatch, tmp_path):
    compiled_kernels = []

    def compile_kernel(kernel, out, *arguments):
        values = dict(zip(kernel.arg_names, arguments, strict=True))
        constants = {
            parameter.name: values[parameter.name]
            for parameter in kernel.params
            if parameter.is_constexpr or values[parameter.name] is None
        }
        type_names = {torch.float32: "*fp32", torch.int8: "*i8", None: "i32"}
        signature = {
            name: "constexpr" if name in constants else type_names[getattr(value, "dtype", None)]
            for name, value in values.items()
        }
        source = triton.compiler.ASTSource(kernel, signature, constants)
        target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
        compiled_kernels.append(triton.compile(source, target, cuda_encoder.OPTIONS))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cuda_encoder, "_launch_kernel", compile_kernel)
    x = torch.zeros(1, 6, cuda_encoder.PITCH, 32, requires_grad=True)
    cuda_encoder.BlockFunction.apply(x, cuda_encoder.GpuBlock(ResidualBlock(32, 32).eval())).sum().backward()
    assert sum("mma" in kernel.asm["ptx"] for kernel in compiled_kernels) == 4  # All but pool_backward.


def test_cli_exits_without_stderr_after_triton_import():
    script = "import triton; from dgap_bench.cli import main; main(['metrics', '--help'])"
    assert not subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, check=True).stderr


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
@pytest.mark.parametrize("frame_count", [3, 7, 8, 24, 1001])
@pytest.mark.parametrize("block", BLOCKS)
def test_block_matches_reference_on_cuda(block, frame_count):
    check_gpu_block(*block, frame_count, "cuda")
