"""The paper's denoiser: OpenAI's ADM U-Net, built with diffusers, and the conversion of its checkpoints."""

import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dgap_bench.diffusion.schedule import MAX_LEVEL, compute_scales
from dgap_bench.utils.checkpoints import read_state_dict
from dgap_bench.utils.errors import UserError

CHANNEL_MULTIPLIERS = (1, 1, 2, 2, 4, 4)
FIRST_ATTENTION_STAGE = 3  # Where a window of 256 × 256 has been downsampled to 32 × 32.
BLOCKS_PER_STAGE = 2
FIRST_KEY = "input_blocks.0.0.weight"
_BLOCK_NAMES = {
    "time_embed.0": "time_embedding.linear_1",
    "time_embed.2": "time_embedding.linear_2",
    "input_blocks.0.0": "conv_in",
    "middle_block.0": "mid_block.resnets.0",
    "middle_block.1": "mid_block.attentions.0",
    "middle_block.2": "mid_block.resnets.1",
    "out.0": "conv_norm_out",
    "out.2": "conv_out",
}
_LAYER_NAMES = {
    "in_layers.0": "norm1",
    "in_layers.2": "conv1",
    "emb_layers.1": "time_emb_proj",
    "out_layers.0": "norm2",
    "out_layers.3": "conv2",
    "skip_connection": "conv_shortcut",
    "norm": "group_norm",
    "proj_out": "to_out.0",
}
_KEY_PATTERN = re.compile(r"((?:in|out)put_blocks\.\d+\.\d|[a-z_]+\.\d)(?:\.(.+))?\.(weight|bias)")


class Adm(nn.Module):
    """The ADM U-Net, with `channels` channels in its first stage and `head_channels` per attention head."""

    default_steps = MAX_LEVEL  # One step per level.
    lookahead = None

    def __init__(self, channels: int = 256, head_channels: int = 64) -> None:
        super().__init__()
        try:
            from diffusers import UNet2DModel
        except ImportError as error:
            raise UserError("the paper's network needs diffusers; install it with pip install '.[paper]'") from error
        self.settings = {"channels": channels, "head_channels": head_channels}
        has_attention = [stage >= FIRST_ATTENTION_STAGE for stage in range(len(CHANNEL_MULTIPLIERS))]
        self.unet: Any = UNet2DModel(
            in_channels=3,
            out_channels=6,
            block_out_channels=[channels * multiplier for multiplier in CHANNEL_MULTIPLIERS],
            layers_per_block=BLOCKS_PER_STAGE,
            down_block_types=["AttnDownBlock2D" if flag else "ResnetDownsampleBlock2D" for flag in has_attention],
            up_block_types=["AttnUpBlock2D" if flag else "ResnetUpsampleBlock2D" for flag in has_attention[::-1]],
            downsample_type="resnet",
            upsample_type="resnet",
            attention_head_dim=head_channels,
            resnet_time_scale_shift="scale_shift",
            attn_norm_num_groups=32,
        )

    def forward(self, diffused: Tensor, level: Tensor) -> Tensor:
        """Estimate the clean batch from `diffused`, of shape (batch, 3, bins, frames), at `level`, (batch,)."""
        signal_scale, noise_scale = compute_scales(level, diffused)
        noise: Tensor = self.unet(diffused, level.round().long().clamp(0, MAX_LEVEL - 1)).sample[:, :3]
        return (diffused - noise_scale * noise) / signal_scale

    @classmethod
    def from_openai(cls, state: Mapping[str, Tensor]) -> Adm:
        """Build the network from `state`, a guided-diffusion state dict.

        It does not record the head size, so that is taken to be a quarter of the first stage's channels.
        """
        channels = len(state[FIRST_KEY])
        head_channels = max(16, channels // 4)
        with torch.device("meta"):  # Random initialization would take longer than the rest of loading.
            network = cls(channels, head_channels)
        entries = (entry for key in state for entry in _convert_entry(key, state[key].float(), head_channels))
        network.unet.load_state_dict(dict(entries), assign=True)
        return network


def check_checkpoint(path: Path) -> None:
    """Raise UserError unless `path` is an intact ADM checkpoint. The network is not built."""
    try:
        with zipfile.ZipFile(path) as archive:
            corrupt_member = archive.testzip()
        if corrupt_member or FIRST_KEY not in read_state_dict(path, "meta"):
            raise UserError("it is damaged, or is another network's checkpoint")
    except (zipfile.BadZipFile, RuntimeError, TypeError) as error:
        raise UserError(f"it is not a complete PyTorch checkpoint ({type(error).__name__})") from error


def _convert_entry(key: str, tensor: Tensor, head_channels: int) -> Iterator[tuple[str, Tensor]]:
    """Yield the diffusers keys and tensors for one entry of a guided-diffusion state dict."""
    if not (match := _KEY_PATTERN.fullmatch(key)):
        raise KeyError(key)
    block, layer, kind = match.groups()
    block = _BLOCK_NAMES.get(block) or _convert_block_name(block, layer)
    tensor = tensor[:, :, 0] if tensor.ndim == 3 else tensor  # diffusers has linear layers for these convolutions.
    if layer == "qkv":  # The rows are ordered by head, and then by query, key and value.
        for name, rows in zip("qkv", tensor.unflatten(0, (-1, 3, head_channels)).unbind(1), strict=True):
            yield f"{block}.to_{name}.{kind}", rows.flatten(0, 1).contiguous()
    else:
        yield ".".join([block, *([_LAYER_NAMES[layer]] if layer else []), kind]), tensor


def _convert_block_name(name: str, layer: str) -> str:
    side, number, position = name.split(".")
    is_down = side == "input_blocks"
    stage, index = divmod(int(number) - is_down, BLOCKS_PER_STAGE + 1)
    if layer in ("norm", "qkv", "proj_out"):
        part = f"attentions.{index}"
    elif is_down:
        part = "downsamplers.0" if index == BLOCKS_PER_STAGE else f"resnets.{index}"
    else:
        part = f"resnets.{index}" if position == "0" else "upsamplers.0"
    return f"{'down' if is_down else 'up'}_blocks.{stage}.{part}"
