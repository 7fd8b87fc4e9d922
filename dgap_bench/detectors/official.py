"""The five published detectors, and the loading of their checkpoints."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

import torch
from torch import Tensor

from dgap_bench.detectors.backends import build_detector
from dgap_bench.detectors.base import Checkpoint, Detector
from dgap_bench.detectors.models.aasist import Aasist, build_aasist_l
from dgap_bench.detectors.models.encoder import SincNetwork
from dgap_bench.detectors.models.rawgat_st import RawGatSt
from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.utils.checkpoints import CHECKPOINT_SUFFIXES, read_state_dict
from dgap_bench.utils.errors import UserError, make_unknown_name_error
from dgap_bench.utils.paths import get_weights_directory


@dataclass(frozen=True)
class OfficialDetector:
    """A published network: `build` constructs it, and `window` is its input length in samples.

    `file_name`, `url`, `git_blob` and `licence` describe the authors' checkpoint.
    """

    file_name: str
    window: int
    url: str
    git_blob: str
    licence: str
    build: Callable[[], SincNetwork | TSSDNet]


_GITHUB = "https://raw.githubusercontent.com"
_AASIST = f"{_GITHUB}/clovaai/aasist/a04c9863f63d44471dde8a6abcb3b082b07cd1d1/models/weights"
_RAWGAT = f"{_GITHUB}/eurecom-asp/RawGAT-ST-antispoofing/e3b049f79b3cd9552e66f6d0ba844cbb9399c479/Pre_trained_models"
_TSSD = f"{_GITHUB}/ghua-ac/end-to-end-synthetic-speech-detection/36c9705a5bdbb68d01fae484f1b758dd673d9f43/pretrained"

_describe_sinc_network = partial(OfficialDetector, window=64_600, licence="MIT")
_describe_tssdnet = partial(OfficialDetector, window=96_000, licence="GPL-3.0")

OFFICIAL_DETECTORS: dict[str, OfficialDetector] = {
    "aasist": _describe_sinc_network(
        file_name="AASIST.pth",
        url=f"{_AASIST}/AASIST.pth",
        git_blob="edbce171dbae13ae448f210e9fd62a0b861b5713",
        build=Aasist,
    ),
    "aasist-l": _describe_sinc_network(
        file_name="AASIST-L.pth",
        url=f"{_AASIST}/AASIST-L.pth",
        git_blob="fe15b35f76ac8994f0ec40293ebcb09ba655082a",
        build=build_aasist_l,
    ),
    "rawgat-st": _describe_sinc_network(
        file_name="RawGAT-ST.pth",
        url=f"{_RAWGAT}/RawGAT_ST_mul/Best_epoch.pth",
        git_blob="b441eaef8142f163ddf19d608feec8b30cfa2580",
        build=RawGatSt,
    ),
    "res-tssdnet": _describe_tssdnet(
        file_name="Res-TSSDNet.pth",
        url=_TSSD + quote("/Res_TSSDNet_time_frame_61_ASVspoof2019_LA_Loss_0.0017_dEER_0.74%_eEER_1.64%.pth"),
        git_blob="2367011f958fef1948fdb043d4effa0b3e52936a",
        build=partial(TSSDNet, "res"),
    ),
    "inc-tssdnet": _describe_tssdnet(
        file_name="Inc-TSSDNet.pth",
        url=_TSSD + quote("/Inc_TSSDNet_time_frame_28_ASVspoof2019_LA_Loss_0.0043_dEER_1.09%_eEER_4.04%.pth"),
        git_blob="848a0620048a279d6f0cd4abe2c43e023279d323",
        build=partial(TSSDNet, "inc"),
    ),
}

# Published checkpoints that have the keys and shapes of a built-in network but another forward pass, by git blob id.
INCOMPATIBLE_CHECKPOINTS = {
    "603d009f642c38daad21d093064ca7823f01856e": 'the RawGAT-ST "add" checkpoint, and rawgat-st is the "mul" network',
}

# The released encoders contain layers with no effect, and RawGAT-ST names its first convolution `conv_1`.
_FIRST_CONVOLUTION = re.compile(r"(encoder\d\.0\.0)\.conv_1\.")
_UNUSED_LAYER = re.compile(r"encoder\d?\.\d\.0\.(bn1|conv_1)\.")


def find_checkpoint(name: str, weights: str | Path | None) -> Path:
    """Return the checkpoint of detector `name`. `weights` is that file, its directory, or None for the default one."""
    if name not in OFFICIAL_DETECTORS:
        raise make_unknown_name_error("detector", name, OFFICIAL_DETECTORS)
    official = OFFICIAL_DETECTORS[name]
    path = get_weights_directory(weights)
    if path.is_dir() or not (path.is_file() or path.suffix in CHECKPOINT_SUFFIXES):
        path /= official.file_name
    if not path.is_file():
        raise UserError(f"{path}: no such checkpoint for {name}; download it to that path from {official.url}")
    return path


def load_network(name: str, path: Path) -> SincNetwork | TSSDNet:
    """Return the plain network of detector `name`, frozen and in eval mode, with the weights in `path`."""
    official = OFFICIAL_DETECTORS[name]
    if description := INCOMPATIBLE_CHECKPOINTS.get(Checkpoint.from_file(path).git_blob):
        raise UserError(f"{path} is {description}; the checkpoint of {name} is {official.url}")
    with torch.random.fork_rng(devices=[]):
        network = official.build()
    state = _read_weights(path)
    if mismatch := _find_mismatch(state, network.state_dict()):
        raise UserError(f"{path} is not a checkpoint of {name}: {mismatch}; the official one is {official.url}")
    network.load_state_dict(state)
    return network.requires_grad_(False).eval()


def make_checkpoint_hint(path: Path) -> str:
    """Return the `-m` option that loads the checkpoint at `path`, with the name of the network that it fits."""
    for name in OFFICIAL_DETECTORS:
        with suppress(UserError, OSError):
            load_network(name, path)
            return f"It is a checkpoint of {name}: use -m {name}:checkpoint={path}"
    return f"For a checkpoint, name its network ({', '.join(OFFICIAL_DETECTORS)}), as in -m aasist:checkpoint={path}"


def load_official(name: str, weights: str | Path | None = None, *, backend: str | None = None) -> Detector:
    """Return the published detector `name`. See `find_checkpoint` for `weights` and `build_detector` for `backend`."""
    path = find_checkpoint(name, weights)
    window, checkpoint = OFFICIAL_DETECTORS[name].window, Checkpoint.from_file(path)
    return build_detector(load_network(name, path), backend, name=name, window=window, checkpoint=checkpoint)


def _read_weights(path: Path) -> dict[str, Tensor]:
    renamed = {_FIRST_CONVOLUTION.sub(r"\1.conv1.", key): tensor for key, tensor in read_state_dict(path).items()}
    state = {key: tensor for key, tensor in renamed.items() if not _UNUSED_LAYER.match(key)}
    for key, tensor in state.items():
        if not tensor.isfinite().all():
            raise UserError(f"{path} is damaged: {key} contains NaN or infinity")
    return state


def _find_mismatch(actual: dict[str, Tensor], expected: dict[str, Tensor]) -> str | None:
    for key in expected | actual:
        if key not in actual or key not in expected:
            return f"{'unexpected' if key in actual else 'missing'} key {key}"
        if actual[key].shape != expected[key].shape:
            return f"{key} has shape {tuple(actual[key].shape)}, expected {tuple(expected[key].shape)}"
    return None
