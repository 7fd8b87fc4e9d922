"""A trained diffusion model, and its file format."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from dgap_bench.diffusion import sampling
from dgap_bench.diffusion.networks.adm import Adm
from dgap_bench.diffusion.networks.spectral_gain import SpectralGain
from dgap_bench.diffusion.networks.spectral_image import SpectralImage
from dgap_bench.diffusion.representations import ENCODERS
from dgap_bench.utils.checkpoints import read_metadata, read_state_dict
from dgap_bench.utils.errors import UserError, format_error
from dgap_bench.utils.io import write_bytes
from dgap_bench.utils.paths import PACKAGE_DATA
from dgap_bench.utils.rng import seeded

METADATA_KEY = "dgap-bench purifier"
FORMAT_VERSION = 1
BUNDLED_PURIFIERS = {path.stem: path for path in sorted((PACKAGE_DATA / "purifiers").glob("*.safetensors"))}
SMALL_NETWORKS: dict[str, type[SpectralGain | SpectralImage]] = {"waveform": SpectralGain, "spectrogram": SpectralImage}
WINDOWS_PER_PASS = 4


@dataclass(frozen=True)
class DiffusionModel:
    """A `denoiser`, and the name of the representation (`space`) that it operates on."""

    space: str
    denoiser: SpectralGain | SpectralImage | Adm

    def purify(self, x: Tensor, level: float, steps: int = 1) -> Tensor:
        """Diffuse `x`, of shape (batch, samples), to `level` (1 to 1000), and denoise it in `steps` steps."""
        clean, decode = ENCODERS[self.space](x)
        batches = clean.split(max(len(x), WINDOWS_PER_PASS))  # Keeps memory independent of the recording's length.
        return decode(torch.cat([sampling.purify(self.denoiser, batch, level, steps) for batch in batches]))

    def save(self, path: Path, training: Mapping[str, object]) -> None:
        """Write a safetensors file to `path`, with `training` as the record of how the model was trained."""
        header = {"format_version": FORMAT_VERSION, "space": self.space, **self.denoiser.settings, "training": training}
        tensors = {key: tensor.cpu().contiguous() for key, tensor in self.denoiser.state_dict().items()}
        write_bytes(path, save(tensors, {METADATA_KEY: json.dumps(header)}))

    @classmethod
    def create(cls, space: str) -> DiffusionModel:
        """Return an untrained small network for `space`, initialized from the global generator."""
        return cls(space, SMALL_NETWORKS[space]())

    @classmethod
    def load(cls, path: Path) -> DiffusionModel:
        """Read a frozen model from `path`: a file from `train purifier`, or a guided-diffusion ADM checkpoint."""
        try:
            with seeded("initial weights"):  # Loading must not advance the caller's generator.
                model = cls._load_native(path) if METADATA_KEY in read_metadata(path) else cls._load_openai(path)
        except UserError as error:
            raise UserError(f"{path}: {error}") from error
        except (SafetensorError, OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
            formats = "a purifier made by `train purifier`, nor an ADM checkpoint"
            raise UserError(f"{path} is not {formats}: {format_error(error)[:200]}") from error
        model.denoiser.eval().requires_grad_(False)
        return model

    @classmethod
    def _load_native(cls, path: Path) -> DiffusionModel:
        header = json.loads(read_metadata(path)[METADATA_KEY])
        if header["format_version"] > FORMAT_VERSION or header["space"] not in ENCODERS:
            raise UserError("its format_version or space needs a newer dgap-bench")
        if "widths" in header:
            model = cls(header["space"], SMALL_NETWORKS[header["space"]](header["widths"]))
        else:
            model = cls(header["space"], Adm(header["channels"], header["head_channels"]))
        model.denoiser.load_state_dict(load_file(path))
        return model

    @classmethod
    def _load_openai(cls, path: Path) -> DiffusionModel:
        try:
            state = read_state_dict(path)
        except UserError as error:  # `load` reports a ValueError together with the two accepted formats.
            raise ValueError(str(error).replace(str(path), "it", 1)) from error
        return cls("spectrogram", Adm.from_openai(state))
