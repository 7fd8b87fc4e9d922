"""Any Hugging Face audio classifier as a detector."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchaudio.functional import resample

from dgap_bench.audio import SAMPLE_RATE
from dgap_bench.datasets.formats.labels import BONAFIDE, SPOOF, parse_label_word
from dgap_bench.detectors.base import fit_to_window
from dgap_bench.utils.errors import UserError, format_error

MIN_SAMPLES = 4000  # A shorter input leaves a convolutional front end with no frames.


class HuggingFaceNetwork(nn.Module):
    """The classifier in the directory or hub repository `source`, at `revision` (None for the default branch).

    `bonafide` is the label of the bonafide class, or None to infer it from the model's labels.
    """

    def __init__(self, source: str, bonafide: str | None, revision: str | None = None) -> None:
        super().__init__()
        self.model, self.extractor = _load_pretrained(source, revision)
        self.bonafide = _find_bonafide_index(source, self.model.config.id2label, bonafide)
        self.reads_waveform = self._matches_extractor()

    @property
    def settings(self) -> list[object]:
        """Everything besides the weights that determines a score."""
        config = {key: value for key, value in self.model.config.to_dict().items() if key[0] != "_"}
        return [self.bonafide, config | {"transformers_version": None}, self.extractor.to_json_string()]

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (batch, samples) to logits (batch, 2), where column 0 pools all classes but bonafide."""
        x = resample(fit_to_window(x, max(MIN_SAMPLES, x.shape[1])), SAMPLE_RATE, self.extractor.sampling_rate)
        inputs = {"input_values": self._normalize_waveform(x)} if self.reads_waveform else self._extract_features(x)
        logits: Tensor = self.model(**inputs).logits
        if logits.shape[1] == 1:
            return torch.cat([torch.zeros_like(logits), logits if self.bonafide == 0 else -logits], 1)
        spoof_indices = [index for index in range(logits.shape[1]) if index != self.bonafide]
        return torch.stack([logits[:, spoof_indices].logsumexp(1), logits[:, self.bonafide]], 1)

    def _normalize_waveform(self, x: Tensor) -> Tensor:
        """Normalize `x` as a waveform model's feature extractor does, but differentiably."""
        if not getattr(self.extractor, "do_normalize", False):
            return x
        return (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=0) + 1e-7).sqrt()

    def _extract_features(self, x: Tensor) -> dict[str, Tensor]:
        rows = list(x.detach().cpu().numpy())
        return dict(self.extractor(rows, sampling_rate=self.extractor.sampling_rate, return_tensors="pt").to(x.device))

    def _matches_extractor(self) -> bool:
        x = 0.01 + 0.1 * torch.randn(1, SAMPLE_RATE, generator=torch.Generator().manual_seed(0))
        extracted = self._extract_features(x).get("input_values", torch.empty(0))
        return extracted.shape == x.shape and torch.allclose(extracted, self._normalize_waveform(x), atol=1e-4)


def _load_pretrained(source: str, revision: str | None) -> tuple[Any, Any]:
    try:
        import transformers
    except ImportError as error:
        raise UserError("an hf: detector needs transformers; install the extra with pip install '.[hf]'") from error
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    location = os.path.expanduser(source)  # noqa: PTH111 (on Windows, pathlib turns ORG/NAME into ORG\NAME)
    if revision is not None and Path(location).is_dir():
        raise UserError(f"hf:{source} is a local directory, which has no revision {revision!r}; remove revision=")
    options = {"revision": revision, "trust_remote_code": False}
    try:
        model, report = transformers.AutoModelForAudioClassification.from_pretrained(
            location, weights_only=True, dtype=torch.float32, output_loading_info=True, **options
        )
        extractor = transformers.AutoFeatureExtractor.from_pretrained(location, **options)
    except Exception as error:  # The hub, the file system and each model class raise their own types.
        raise UserError(f"cannot load hf:{source} as an audio classifier: {format_error(error)[:300]}") from error
    # transformers initializes missing weights at random. Only training uses masked_spec_embed.
    if missing_keys := sorted(key for key in report["missing_keys"] if not key.endswith("masked_spec_embed")):
        raise UserError(f"hf:{source} is not a trained classifier: it has no weights for {missing_keys[0]}")
    return model, extractor


def _find_bonafide_index(source: str, labels: dict[int, str], bonafide: str | None) -> int:
    """Return the index of class `bonafide`. For a single logit: 0 if it rises with bonafide, 1 if with spoof."""
    choices = f"bonafide=LABEL, from: {', '.join(labels.values())}"
    if len(labels) == 1:
        choices = "bonafide=high or bonafide=low, for whether its single logit is high or low on bonafide speech"
        bonafide = bonafide or {BONAFIDE: "high", SPOOF: "low"}.get(parse_label_word(labels[0]) or "", "unknown")
        labels = {0: "high", 1: "low"}
    if bonafide:
        matches = [index for index, label in labels.items() if label.lower() == bonafide.lower()]
    else:
        matches = [index for index, label in labels.items() if parse_label_word(label) == BONAFIDE]
    if len(matches) != 1:
        raise UserError(f"cannot infer the bonafide class of hf:{source}; write -m hf:{source},{choices}")
    return matches[0]
