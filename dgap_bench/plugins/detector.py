"""The adapter from a registered function or module to a `Detector`."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn

from dgap_bench.core.defense import Model
from dgap_bench.core.plugin import Asset, check_parameters
from dgap_bench.detectors import trained
from dgap_bench.detectors.base import Detector
from dgap_bench.detectors.official import OFFICIAL_DETECTORS
from dgap_bench.plugins.detector_checks import check_operations, check_output_values
from dgap_bench.utils.errors import PluginError, UserError, describe_shape
from dgap_bench.utils.rng import seeded

BUILT_IN_DETECTORS = (*OFFICIAL_DETECTORS, *trained.BUNDLED_DETECTORS)

# Not an attribute of TwoLogits, because its attributes are part of the detector's fingerprint.
_traced_networks: WeakSet[nn.Module] = WeakSet()


@dataclass(frozen=True)
class DetectorPlugin:
    """The arguments of `register_detector`, the decorated `network`, and the `file` that registers it."""

    name: str
    window: int | None
    bonafide: int
    assets: Mapping[str, Asset]
    network: Any
    file: Path

    def __post_init__(self) -> None:
        if not callable(self.network) or self.bonafide not in (0, 1):
            raise UserError(f"detector {self.name} must be a function or an nn.Module, with bonafide=0 or 1")

    def fetch_assets(self) -> dict[str, Path]:
        """Return the local path of each asset, by name."""
        return {key: asset.fetch(self.file) for key, asset in self.assets.items()}

    def build(self, parameters: Mapping[str, Any]) -> Detector:
        """Return the detector. If `network` is a class, `parameters` are keyword arguments of its constructor."""
        is_class = inspect.isclass(self.network)
        signature = inspect.signature(self.network, eval_str=True).parameters if is_class else {}
        named = (item for item in signature.values() if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD))
        fields = {item.name: (Any if item.annotation is item.empty else item.annotation, ...) for item in named}
        files = {key: path for key, path in self.fetch_assets().items() if key in fields}
        arguments = files | check_parameters(self.name, fields, parameters)
        with seeded("initial weights"):
            network = self.network(**arguments) if is_class else self.network
        return Detector(TwoLogits(network, self.bonafide), name=self.name, window=self.window)


class TwoLogits(nn.Module):
    """Moves the column `bonafide` of the logits of `network` to column 1.

    A single score becomes the bonafide logit, with a spoof logit of zero.
    """

    def __init__(self, network: Model, bonafide: int) -> None:
        super().__init__()
        self.network = network
        self.bonafide = bonafide

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits (batch, 2) of `x`, (batch, samples), after checking that they are valid."""
        if self not in _traced_networks:
            check_operations(self.network, x)
            _traced_networks.add(self)
        logits = self.network(x)
        if not isinstance(logits, Tensor) or logits.shape not in ((len(x),), (len(x), 1), (len(x), 2)):
            raise PluginError(f"the detector must return one or two logits per row; got {describe_shape(logits)}")
        check_output_values(self.network, x, logits, self.bonafide)
        if logits.shape == (len(x), 2):
            return logits if self.bonafide == 1 else logits.flip(1)
        score = logits.reshape(-1, 1) * (1 if self.bonafide == 1 else -1)
        return torch.cat([torch.zeros_like(score), score], 1)
