"""The ART classifier that `to_art` returns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dgap_bench.audio import waveforms
from dgap_bench.audio.waveforms import is_object_array, join_object_array, split_object_array
from dgap_bench.core.art_imports import PyTorchClassifier


class WaveformClassifier(PyTorchClassifier):  # type: ignore[misc]
    """A `PyTorchClassifier` that also takes object arrays of different lengths, and pickles without side files."""

    def predict(self, x: NDArray[Any], *args: Any, **kwargs: Any) -> Any:
        """Return the logits (batch, 2) of `x`."""
        if is_object_array(x):
            return np.concatenate([self.predict(row, *args, **kwargs) for row in split_object_array(x)])
        _check_input(x)
        return super().predict(x, *args, **kwargs)

    def compute_loss(self, x: Any, y: Any, reduction: str = "none", **kwargs: Any) -> Any:
        """Return the cross-entropy for the labels `y`: per row, or its `reduction` "mean" or "sum"."""
        if is_object_array(x):
            rows = zip(split_object_array(x), np.split(y, len(x)), strict=True)
            losses = np.concatenate([self.compute_loss(row, label, **kwargs) for row, label in rows])
            return losses if reduction == "none" else getattr(losses, reduction)()
        _check_input(x)
        return super().compute_loss(x, y, reduction, **kwargs)

    def loss_gradient(self, x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
        """Return the gradient of the batch's mean loss, in the shape of `x`."""
        if is_object_array(x):
            rows = zip(split_object_array(x), np.split(y, len(x)), strict=True)
            return join_object_array([self.loss_gradient(row, label, *args, **kwargs) / len(x) for row, label in rows])
        _check_input(x)
        return super().loss_gradient(x, y, *args, **kwargs)

    def class_gradient(self, x: NDArray[Any], label: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Return the gradients of the logits of `label`, or of both classes, as (classes, *row.shape) per row."""
        if is_object_array(x):
            rows = zip(split_object_array(x), label if np.ndim(label) else [label] * len(x), strict=True)
            return join_object_array([self.class_gradient(row, index, *args, **kwargs) for row, index in rows])
        _check_input(x)
        return super().class_gradient(x, label, *args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # ART's version leaves the weights in a file under ~/.art, and loads them onto cuda:0.
        state = {name: value for name, value in vars(self).items() if name != "_model_wrapper"}
        return state | {"_model": self.model}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._model = self._make_model_wrapper(state["_model"])


def _check_input(x: Tensor | NDArray[Any]) -> None:
    """Check `x` as the user passed it, before ART splits it into batches or requests its gradient."""
    waveforms.check_float_dtype(x)
    waveforms.check_mono_shape(x)
