"""The logic of the CUDA path, on a CPU with mock devices. test_gpu.py repeats it on a real GPU."""

import shutil

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.overrides import TorchFunctionMode

import dgap_bench as db
from dgap_bench.detectors.recurrent import RecurrentBackwardMode
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS, DiffusionModel


def test_plugin_loads_once_for_aliases_of_one_device(monkeypatch):
    devices = []

    class Recorder(db.Defense):
        def load(self, device):
            devices.append(str(device))

    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    Recorder().to("cpu:0").to("cuda").to("cuda:1").to("cuda").to("cuda:0")
    assert devices == ["cpu", "cuda:1", "cuda:0"]


def test_purifier_file_is_read_once_for_all_devices(monkeypatch, tmp_path, speech):
    paths, load = [], DiffusionModel.load
    monkeypatch.setattr(DiffusionModel, "load", lambda path: paths.append(path) or load(path))
    path = shutil.copy(BUNDLED_PURIFIERS["waveform"], tmp_path)
    on_cpu, moved = db.load_purifier(path), db.load_purifier(path).to("meta")
    assert len(paths) == 1
    assert all(parameter.is_meta for parameter in moved._model.denoiser.parameters())
    assert on_cpu.purify(speech[:1], 20).isfinite().all()


@pytest.mark.parametrize("layer_type", [nn.GRU, nn.LSTM, nn.RNN])
@pytest.mark.parametrize("packed", [False, True])
def test_recurrent_backward_mode_sets_train_flag_without_dropout(layer_type, packed):
    flags = []

    class FlagRecorder(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func in (torch.gru, torch.lstm, torch.rnn_tanh):
                flags.append(args[-3:-1] if packed else args[-4:-2])
            return func(*args, **(kwargs or {}))

    layer, x = layer_type(3, 4, num_layers=2, dropout=0.5).eval(), torch.linspace(-1, 1, 30).view(2, 5, 3)
    x = pack_sequence(list(x)) if packed else x
    with FlagRecorder():
        expected = layer(x)[1]
        with RecurrentBackwardMode():
            actual = layer(x)[1]
    assert flags == [(0.5, False), (0.0, True)]
    torch.testing.assert_close(actual, expected)
