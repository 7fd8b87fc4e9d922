"""Wrapping a built-in network as a detector, with the optimized or the reference backend."""

from safetensors.torch import save
from torch import Tensor

from dgap_bench.detectors.base import Checkpoint, Detector
from dgap_bench.detectors.models.encoder import SincNetwork
from dgap_bench.detectors.models.tssdnet import TSSDNet
from dgap_bench.detectors.optimized.sinc import FastSincNetwork
from dgap_bench.detectors.optimized.tssdnet import FastTSSDNet
from dgap_bench.utils.errors import make_unknown_name_error

BACKENDS = ("optimized", "reference")


class ReferenceDetector(Detector):
    """A detector whose `network` is a plain module from `models`, which can be trained."""

    is_built_in = True

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The loaded file. Once the weights change, their own hashes, so that the file's calibrations stop applying."""
        if self._file is None or (current := self._hash_weights(self._file)) == self._loaded_weights:
            return self._file
        return current

    @checkpoint.setter
    def checkpoint(self, file: Checkpoint | None) -> None:
        self._file, self._loaded_weights = file, file and self._hash_weights(file)

    def _hash_weights(self, file: Checkpoint) -> Checkpoint:
        state = {key: tensor.cpu().contiguous() for key, tensor in self.state_dict().items()}
        return Checkpoint.from_bytes(file.path, save(state))

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits (batch, 2) of `x` (batch, samples). TSSDNet's own bonafide column is 0."""
        logits = super().forward(x)
        return logits.flip(1) if isinstance(self.network, TSSDNet) else logits


def build_detector(
    network: SincNetwork | TSSDNet, backend: str | None, *, name: str, window: int | None, checkpoint: Checkpoint | None
) -> Detector:
    """Return a `Detector` that holds `network` itself ("reference"), or a frozen copy of it ("optimized" or None)."""
    if backend == "reference":
        return ReferenceDetector(network, name=name, window=window, checkpoint=checkpoint)
    if backend not in (None, "optimized"):
        raise make_unknown_name_error("backend", backend, BACKENDS)
    optimized = FastTSSDNet(network) if isinstance(network, TSSDNet) else FastSincNetwork(network)
    return Detector(optimized, name=name, window=window, checkpoint=checkpoint)
