"""The `lpc` defense."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from dgap_bench import Defense, register_defense

PRE_EMPHASIS = 0.9
HOP_LENGTH = 200
FRAME_LENGTH = 2 * HOP_LENGTH
RESPONSE_LENGTH = 4 * HOP_LENGTH  # One frame, plus the decay of its synthesis filter.
PITCH_PERIOD = 100  # 160 Hz. It divides HOP_LENGTH, so the pulses of overlapping frames align.


@register_defense("lpc")
class LinearPrediction(Defense):
    """Linear predictive coding: resynthesize each frame's spectral envelope from a pulse train."""

    order: int = Field(default=20, ge=1, le=64)
    grid = {"order": (8, 16, 24, 32)}
    lookahead = FRAME_LENGTH

    def transform(self, x: Tensor) -> Tensor:
        """Resynthesize `x`, of shape (batch, samples), from one all-pole model of order `order` per frame."""
        samples = x.shape[1]
        padded = F.pad(x - PRE_EMPHASIS * F.pad(x, (1, -1)), (HOP_LENGTH, HOP_LENGTH + -samples % HOP_LENGTH))
        window = torch.hann_window(FRAME_LENGTH, device=x.device)
        predictor, residual_energy = fit_all_pole(padded.unfold(1, FRAME_LENGTH, HOP_LENGTH) * window, self.order)

        pulses = (torch.arange(FRAME_LENGTH, device=x.device) % PITCH_PERIOD == 0).float() - 1 / PITCH_PERIOD
        excitation = window * pulses / (window * pulses).norm()
        de_emphasis = 1 / torch.fft.rfft(x.new_tensor([1, -PRE_EMPHASIS]), RESPONSE_LENGTH)
        spectra = torch.fft.rfft(excitation, RESPONSE_LENGTH) * de_emphasis / torch.fft.rfft(predictor, RESPONSE_LENGTH)
        responses = torch.fft.irfft(spectra, RESPONSE_LENGTH) * residual_energy.sqrt()

        length = (responses.shape[1] - 1) * HOP_LENGTH + RESPONSE_LENGTH
        overlap_added = F.fold(responses.transpose(1, 2), (1, length), (1, RESPONSE_LENGTH), stride=(1, HOP_LENGTH))
        return overlap_added[:, 0, 0, HOP_LENGTH : HOP_LENGTH + samples].clamp(-1, 1)


def fit_all_pole(frames: Tensor, order: int) -> tuple[Tensor, Tensor]:
    """Run the Levinson-Durbin recursion on `frames`, of shape (..., FRAME_LENGTH).

    Returns the predictor polynomial [1, a1, …], of shape (..., `order` + 1), and the residual energy, (..., 1).
    """
    spectrum = torch.fft.rfft(frames.double(), 512)
    autocorrelation = torch.fft.irfft(spectrum.real**2 + spectrum.imag**2)[..., : order + 1]
    energy = autocorrelation[..., :1] * (1 + 1e-6) + 1e-14  # A noise floor keeps silence and pure tones solvable.
    predictor = torch.ones_like(energy)
    for lag in range(1, order + 1):
        reflection = -(predictor * autocorrelation[..., 1 : lag + 1].flip(-1)).sum(-1, keepdim=True) / energy
        predictor = F.pad(predictor, (0, 1))
        predictor = predictor + reflection * predictor.flip(-1)
        energy = energy * (1 - reflection**2)
    return predictor.float(), energy.float()
