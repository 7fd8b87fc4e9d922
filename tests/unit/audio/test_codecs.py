"""Transmission channels."""

import pytest
import torch

from dgap_bench.audio.codecs import CHANNELS, apply_codec
from dgap_bench.datasets.suite import Suite


@pytest.mark.parametrize("channel", CHANNELS)
def test_channel_preserves_length_and_alignment(channel, speech):
    assert channel in str(Suite.model_fields["channel"].annotation)
    x, output = speech[0], apply_codec(speech[0], channel)
    assert abs(max(range(-1500, 1500), key=lambda lag: output.roll(lag) @ x)) <= 1
    assert 0.01 < (output - x).norm() / x.norm() < 0.7
    assert apply_codec(x[:160], channel).shape == (160,)
    if "g711" in channel:
        assert torch.fft.rfft(output * torch.hann_window(16000))[4200:].norm() < 1e-3 * torch.fft.rfft(output).norm()
