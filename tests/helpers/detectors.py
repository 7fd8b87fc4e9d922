"""Comparing the optimized detectors with their plain networks. Subprocesses import these checks too."""

import os
import subprocess
import sys
from unittest.mock import patch

import torch
from torch import nn
from torch.nn import functional as F

from dgap_bench.detectors.models.encoder import ResidualBlock
from helpers.paths import REPOSITORY_ROOT
lazy from dgap_bench.detectors.optimized.cpu import encoder as cpu_encoder
lazy from dgap_bench.detectors.optimized.cuda import encoder as cuda_encoder

BANDS = 23


def randomize_batch_norms(network):
    """Return `network` in eval mode, with random batch-norm statistics and affine parameters."""
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 1.5)
            nn.init.uniform_(module.weight, -1.5, 1.5)
            nn.init.normal_(module.bias, 0, 0.1)
    return network.eval()


def compute_logits_and_gradient(network, x, column=1):
    """Return the logits of `x`, and the gradient of their `column` with respect to `x`."""
    x = x.clone().requires_grad_()
    logits = network(x)
    return logits.detach(), torch.autograd.grad(logits[:, column].sum(), x)[0]


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def run_script(script, **environment):
    """Run the Python source `script` in a new process that can import `helpers`."""
    environment = os.environ | environment | {"PYTHONPATH": str(REPOSITORY_ROOT / "tests")}
    subprocess.run([sys.executable, "-P", "-c", script], env=environment, check=True)


def make_block_case(in_channels, out_channels, broadcast, frame_count, batch_size):
    """Return a random block, an input, its output, an upstream gradient, and the resulting input gradient.

    The upstream gradient is zero where rounding could change the derivative: at pooling ties and at SELU's kink.
    """
    torch.manual_seed(0)
    block = randomize_batch_norms(ResidualBlock(in_channels, out_channels, broadcast=broadcast))
    x = torch.randn(batch_size, in_channels, BANDS, frame_count, requires_grad=True)
    hidden = block.bn2(block.conv1(x))
    sums = block.conv2(F.selu(hidden)) + (x if block.conv_downsample is None else block.conv_downsample(x))
    largest, second_largest = sums.unfold(3, 3, 3).topk(2).values.unbind(4)
    is_near_zero = (hidden.abs() < 1e-5).any(1, keepdim=True).float()
    is_smooth = (largest - second_largest > 1e-3) & (F.max_pool2d(is_near_zero, (2, 5), (1, 3), (0, 1)) == 0)
    assert is_smooth.float().mean() > 0.8
    output = block(x)
    upstream = torch.randn_like(output) * is_smooth
    return block, x, output, upstream, torch.autograd.grad(output, x, upstream)[0]


def pad_channels(feature_map):
    """Convert (batch, channels, bands, frames) to (batch, frames, bands, channels padded as the kernels expect)."""
    padding = 0 if feature_map.shape[1] == 1 else -feature_map.shape[1] % 32
    return F.pad(feature_map.detach().permute(0, 3, 2, 1), (0, padding))


def check_cpu_block(in_channels, out_channels, broadcast, frame_count, thread_count):
    """Assert that `CpuBlock` matches `ResidualBlock`, reads no uninitialized memory and writes none out of bounds."""
    block, x, expected, upstream, expected_gradient = make_block_case(
        in_channels, out_channels, broadcast, frame_count, batch_size=1
    )
    guarded_buffers = []

    def allocate_guarded(*shape):
        guarded_buffers.append(torch.full((3, *shape), torch.nan))
        return guarded_buffers[-1][1]

    def to_image(feature_map):
        image = F.pad(pad_channels(feature_map)[0], (0, 0, 1, 1, cpu_encoder.MARGIN, cpu_encoder.MARGIN))
        return allocate_guarded(*image.shape).copy_(image)

    with (
        patch.multiple(cpu_encoder, MIN_STRIPS_PER_THREAD=1, allocate=allocate_guarded),
        patch.object(torch, "get_num_threads", lambda: thread_count),
    ):
        cpu_block = cpu_encoder.CpuBlock(block)
        saved = [allocate_guarded(*shape) for shape in cpu_block.get_saved_shapes(frame_count)]
        output = cpu_block.forward(to_image(x), saved)
        gradient = cpu_block.backward(to_image(upstream), saved, frame_count)
    torch.testing.assert_close(output, to_image(expected), atol=1e-4, rtol=0)
    torch.testing.assert_close(gradient, to_image(expected_gradient), atol=3e-4, rtol=0)
    assert all(buffer[::2].isnan().all() for buffer in guarded_buffers)


def check_gpu_block(in_channels, out_channels, broadcast, frame_count, device):
    """Assert that `GpuBlock` matches `ResidualBlock` on `device`, which is the CPU under Triton's interpreter."""
    block, x, expected, upstream, expected_gradient = make_block_case(
        in_channels, out_channels, broadcast, frame_count, batch_size=2
    )

    def to_image(feature_map):
        return F.pad(pad_channels(feature_map), (0, 0, 0, 1)).contiguous().to(device)

    image = to_image(x).requires_grad_()
    output = cuda_encoder.BlockFunction.apply(image, cuda_encoder.GpuBlock(block.to(device)))
    torch.testing.assert_close(output, to_image(expected), atol=1e-4, rtol=0)
    (gradient,) = torch.autograd.grad(output, image, to_image(upstream))
    tolerance = 0.005 * float(expected_gradient.abs().max())
    torch.testing.assert_close(gradient, to_image(expected_gradient), atol=tolerance, rtol=0)
