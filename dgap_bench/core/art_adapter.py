"""Adapters to and from the Adversarial Robustness Toolbox (ART)."""

import inspect
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor, nn

from dgap_bench.audio import SAMPLE_RATE
from dgap_bench.audio.waveforms import check_float_scale, reshape_to_rows
from dgap_bench.core.art_classifier import WaveformClassifier
from dgap_bench.core.art_imports import Preprocessor, PreprocessorPyTorch, PyTorchClassifier
from dgap_bench.core.defended import Defended
from dgap_bench.core.defense import Defense, Model, compute_batch_size
from dgap_bench.core.probing import make_test_signal
from dgap_bench.utils.devices import get_device
from dgap_bench.utils.rng import seeded


def wrap_art_preprocessor(preprocessor: Preprocessor, is_eot: bool = False) -> type[Defense]:
    """Return a `Defense` subclass that runs the ART `preprocessor`. A NumPy preprocessor has no gradient.

    An expectation over transformation (EoT) returns several copies per row, and the score is their mean logits.
    `is_eot` declares one that lacks ART's attribute `nb_samples`.
    """
    # ART's audio preprocessors require a channel axis, whose position `channels_first` gives.
    channel_axis = {True: 1, False: 2}.get(getattr(preprocessor, "channels_first", None))  # type: ignore[arg-type]
    # `estimate_forward` is ART's differentiable approximation of a preprocessor, for the backward pass.
    has_estimate = getattr(type(preprocessor), "estimate_forward", None) is not PreprocessorPyTorch.estimate_forward

    class ArtDefense(Defense):
        __doc__ = inspect.getdoc(preprocessor)

        def load(self, device: torch.device) -> None:
            self.preprocessor = preprocessor  # As an attribute, it is part of the defense's fingerprint.

        def __reduce__(self) -> tuple[Any, ...]:
            return _create_art_defense, (preprocessor, is_eot), vars(self)  # pickle cannot import a local class

        def transform(self, x: Tensor) -> Tensor:
            return self._preprocess(x)

        def _preprocess(self, x: Tensor) -> Tensor:
            audio = (x if channel_axis is None else x.unsqueeze(channel_axis)).clone()
            if isinstance(preprocessor, PreprocessorPyTorch):
                output = preprocessor.forward(audio)[0]
                if audio.requires_grad and has_estimate:
                    estimate = preprocessor.estimate_forward(audio)
                    output = output.detach() + (estimate - estimate.detach())
            else:
                output = torch.tensor(preprocessor(audio.detach().cpu().numpy())[0].copy())
            return torch.as_tensor(output if channel_axis is None else output.squeeze(channel_axis)).to(x)

    class ArtEotDefense(ArtDefense):
        __doc__ = ArtDefense.__doc__

        def transform(self, x: Tensor) -> Tensor:
            return torch.cat([self._preprocess(row)[:1] for row in x.split(1)])

        def score(self, detector: Model, x: Tensor) -> Tensor:
            return torch.stack([detector(self._preprocess(row)).mean(0) for row in x.split(1)])

    return ArtEotDefense if is_eot or getattr(preprocessor, "nb_samples", 1) > 1 else ArtDefense


def _create_art_defense(preprocessor: Preprocessor, is_eot: bool) -> Defense:
    return wrap_art_preprocessor(preprocessor, is_eot)()


def _convert_to_defense(preprocessor: Preprocessor, sample_count: int, device: torch.device) -> Defense:
    """Return `preprocessor` as a defense. One trial on `sample_count` samples shows whether it grows the batch."""
    if isinstance(preprocessor, Defense):
        return preprocessor
    defense = _create_art_defense(preprocessor, is_eot=False)
    with torch.no_grad(), seeded("batch growth"):
        grows_batch = len(defense.transform(make_test_signal(1, sample_count).to(device))) > 1
    return _create_art_defense(preprocessor, is_eot=True) if grows_batch else defense


class _Pipeline(nn.Module):
    """The detector behind the defenses that act on scores. It takes the shapes that `reshape_to_rows` does."""

    def __init__(self, detector: Model, defenses: Sequence[Defense]) -> None:
        super().__init__()
        self.model = detector
        for defense in reversed(defenses):
            self.model = Defended(self.model, defense, straight_through=not defense.is_differentiable)

    def forward(self, x: Tensor) -> Tensor:
        check_float_scale(x)
        rows = reshape_to_rows(x).float()
        return torch.cat([self.model(batch) for batch in rows.split(compute_batch_size(rows.shape[1]))])


class _CrossEntropy(nn.CrossEntropyLoss):
    """Takes the float index labels that ART makes for two classes, and does not underflow at large margins."""

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        labels = target.argmax(1) if target.shape == input.shape else target.long().flatten()
        margin = (input[:, 1] - input[:, 0]).double() * (2 * labels - 1)
        losses = nn.functional.softplus(-margin).to(input.dtype)
        return losses if self.reduction == "none" else getattr(losses, self.reduction)()


def to_art(detector: Model, defenses: Sequence[Any] = (), *, samples: int | None = None) -> PyTorchClassifier:
    """Return `detector` behind `defenses` as an ART classifier. Its input length is `samples`, or else the window.

    `defenses` may include ART's own preprocessors. They run as preprocessors up to the first that averages or changes
    scores. ART cannot express that one, so it and those after it become part of the model.
    """
    sample_count, device = samples or getattr(detector, "window", None) or 4 * SAMPLE_RATE, get_device(detector)
    stages = [_convert_to_defense(defense, sample_count, device) for defense in defenses if defense.apply_predict]
    stages = [defense.bind(detector) for defense in stages]
    preprocessors = list(takewhile(lambda defense: defense.draws <= 1 and type(defense).score is Defense.score, stages))
    return WaveformClassifier(
        _Pipeline(detector, stages[len(preprocessors) :]).eval(),
        loss=_CrossEntropy(),
        input_shape=(sample_count,),
        nb_classes=2,
        clip_values=(-1.0, 1.0),
        preprocessing_defences=preprocessors or None,
        preprocessing=None,
        device_type="cpu" if device.type == "cpu" else "gpu",
    )
