"""Scoring a trained detector on the demo speech."""

import torch

from dgap_bench.audio.discovery import list_audio_files
from dgap_bench.audio.reading import read_audio
from dgap_bench.metrics.eer import compute_eer


def read_clips(directory):
    return torch.stack([read_audio(path) for path in list_audio_files(directory)])


def measure_eer(detector, bonafide, spoof):
    return compute_eer(detector(bonafide)[:, 1].numpy(), detector(spoof)[:, 1].numpy()).eer
