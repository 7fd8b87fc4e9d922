"""The file format of `train detector`: a TSSDNet's weights, with its architecture in the safetensors metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from dgap_bench.detectors.backends import build_detector
from dgap_bench.detectors.base import Checkpoint, Detector
from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.detectors.official import make_checkpoint_hint
from dgap_bench.utils.checkpoints import read_metadata
from dgap_bench.utils.errors import UserError, format_error
from dgap_bench.utils.io import write_bytes
from dgap_bench.utils.paths import PACKAGE_DATA
from dgap_bench.utils.rng import seeded

FORMAT = "dgap-bench detector"
FORMAT_VERSION = 1
BUNDLED_DETECTORS = {path.stem: path for path in sorted((PACKAGE_DATA / "detectors").glob("*.safetensors"))}


class TssdnetConfig(BaseModel, frozen=True):
    """The `block` and `widths` arguments of `TSSDNet`, and its input `window` in samples."""

    block: Literal["res", "inc"]
    widths: tuple[PositiveInt, ...] = Field(min_length=2)
    window: PositiveInt


def save_trained(path: Path, network: TSSDNet, config: TssdnetConfig, training: Mapping[str, object]) -> None:
    """Write `network` and its `config` to `path`. `training` records its provenance, which loading ignores.

    The header is a single metadata entry, because safetensors writes several in a random order.
    """
    header = {"format_version": FORMAT_VERSION, **config.model_dump(), "training": training}
    tensors = {key: tensor.cpu().contiguous() for key, tensor in network.state_dict().items()}
    write_bytes(path, save(tensors, {FORMAT: json.dumps(header)}))


def load_trained(path: str | Path, *, backend: str | None = None) -> Detector:
    """Return the detector in the file `path`, named by the file's stem. See `build_detector` for `backend`."""
    path = Path(path)
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    try:
        metadata = read_metadata(path)
        if FORMAT not in metadata:
            raise UserError(f"it has no such header. {make_checkpoint_hint(path)}")
        header = json.loads(metadata[FORMAT])
        if header["format_version"] > FORMAT_VERSION:
            raise UserError(f"format_version {header['format_version']} needs a newer dgap-bench")
        config = TssdnetConfig.model_validate(header)
        with seeded("initial weights"):  # Loading must not advance the caller's generator.
            network = TSSDNet(config.block, config.widths)
        network.load_state_dict(load_file(path))
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = format_error(error)[: None if isinstance(error, UserError) else 200]
        raise UserError(f"cannot read {path} as a file from `train detector`: {cause}") from error
    return build_detector(network, backend, name=path.stem, window=config.window, checkpoint=Checkpoint.from_file(path))
