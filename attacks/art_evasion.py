"""The `art` attack: an adapter for the Adversarial Robustness Toolbox (ART)."""

import inspect
from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
lazy from art.attacks import EvasionAttack, evasion

from dgap_bench import Attack, Budget, Defended, Model, UserError, register_attack, to_art

BONAFIDE_LABEL = np.array([[0.0, 1.0]], dtype=np.float32)


@register_attack("art")
class ArtEvasion(Attack):
    """An evasion attack from ART, selected by class name, on the defended detector.

    `method` names a class of `art.attacks.evasion`. It receives `eps` and `steps` where it accepts them.
    """

    method: str = "ProjectedGradientDescent"
    eps: float = Field(default=0.005, gt=0)
    steps: PositiveInt = 20
    adaptive = True

    def load(self, device: torch.device) -> None:
        """Resolve `method` to its class, or raise UserError. `device` is unused."""
        self._attack_class: Any = getattr(evasion, self.method, None)
        if not (inspect.isclass(self._attack_class) and issubclass(self._attack_class, EvasionAttack)):
            raise UserError(f"art: method={self.method} is not a class in art.attacks.evasion, e.g. FastGradientMethod")

    def options(self) -> dict[str, Any]:
        """Return the keyword arguments for ART's class. Override this method to set others."""
        defaults = {
            "eps": self.eps,
            "eps_step": self.eps * min(1, 2.5 / self.steps),
            "max_iter": self.steps,
            "targeted": True,
            "verbose": False,
        }
        accepted_names = inspect.signature(self._attack_class).parameters
        return {name: value for name, value in defaults.items() if name in accepted_names}

    @property
    def budget(self) -> Budget | None:
        """The `norm` and `eps` in `options()`, or None if the class has no `eps`."""
        options = self.options()
        return Budget("l2" if options.get("norm") == 2 else "linf", options["eps"]) if "eps" in options else None

    def perturb(self, target: Model, x: Tensor) -> Tensor:
        """Run ART's attack on `x`, of shape (1, samples), against `target` as wrapped by `to_art`."""
        detector, defenses = (target.detector, [target.defense]) if isinstance(target, Defended) else (target, [])
        classifier, options = to_art(detector, defenses, samples=x.shape[1]), self.options()
        if issubclass(self._attack_class, evasion.AutoAttack):
            # AutoAttack takes the true label even if `targeted`, and with two classes that mode adds no target.
            options = {"attacks": self._create_ensemble(classifier, options)} | options | {"targeted": False}
        attack = self._attack_class(classifier, **options)
        label = BONAFIDE_LABEL if getattr(attack, "targeted", False) else 1 - BONAFIDE_LABEL
        return torch.as_tensor(attack.generate(x.cpu().numpy(), label)).to(x)

    def _create_ensemble(self, classifier: Any, options: dict[str, Any]) -> list[Any]:
        """Return AutoAttack's members, except APGD-DLR, which needs three classes, and Square, which needs images."""
        budget = {key: options[key] for key in ("norm", "eps", "eps_step") if key in options}
        return [
            evasion.AutoProjectedGradientDescent(classifier, max_iter=self.steps, verbose=False, **budget),
            evasion.DeepFool(classifier, max_iter=self.steps, epsilon=1e-3, verbose=False),
        ]
