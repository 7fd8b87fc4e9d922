"""Checks that a registered detector is in eval mode and returns logits.

They run when the detector is called, on inputs of the caller's shape. A probe at load time would have to guess a valid
input, and could change the state that the detector's fingerprint covers.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from dgap_bench.core.defense import Model
from dgap_bench.core.probing import make_test_signal
from dgap_bench.detectors.recurrent import RECURRENT_FUNCTIONS, get_dropout_index
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.rng import seeded

TOLERANCE = 1e-6  # About 8 float32 ulps at 1.
_LOGITS_HINT = "return logits instead, because a saturated sigmoid or softmax ties scores and has no gradient"

_DROPOUT_FUNCTIONS = (F.dropout, F.dropout1d, F.dropout2d, F.dropout3d, F.alpha_dropout, F.feature_alpha_dropout)
_ACTIVATIONS = {"sigmoid", "special_expit", "log_sigmoid", "softmax", "log_softmax"}
# Operations whose result is a probability or a log-probability if all their operands are.
_PROPAGATING_OPERATIONS = {
    *("getitem", "select", "narrow", "index_select", "unbind", "split", "chunk", "stack", "cat", "flip"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "contiguous", "clone", "detach"),
    *("to", "cpu", "float", "double", "log", "exp", "clamp", "clamp_min", "clip", "mean", "sum", "add", "mul"),
}
# These propagate only with one tensor operand: `1 - p` is a probability, but `log(p) - log(q)` is a logit.
_UNARY_PROPAGATING_OPERATIONS = {"sub", "rsub", "div", "truediv"}


class InvalidDetectorError(UserError):
    """The detector is in training mode or does not return logits, whatever its input."""


class _TracingMode(TorchFunctionMode):
    """Rejects training-mode operations before they run, and records which tensors are (log-)probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.activations = WeakIdKeyDictionary()  # tensor → the name of the activation that it derives from

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if cause := _describe_training_operation(func, args, kwargs):
            raise InvalidDetectorError(f"the detector is not deterministic: {cause}")
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "").strip("_")
        operands = _get_float_tensors([*args, *kwargs.values()])
        activation = name if name in _ACTIVATIONS else None
        propagates = name in _PROPAGATING_OPERATIONS or (name in _UNARY_PROPAGATING_OPERATIONS and len(operands) == 1)
        if propagates and operands and all(self.activations.get(operand) for operand in operands):
            activation = self.activations[operands[0]]
        for tensor in _get_float_tensors([args[0] if name == "setitem" else result]):
            self.activations[tensor] = activation
        return result


def _get_float_tensors(values: Sequence[Any]) -> list[Tensor]:
    items = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in items if isinstance(item, Tensor) and item.is_floating_point()]


def _describe_training_operation(func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> str | None:
    """Return the cause and remedy if this call applies dropout or batch statistics, and otherwise None."""
    if func is F.batch_norm and kwargs["training"]:
        return "batch norm uses batch statistics. Call .eval() on its module, and keep track_running_stats=True"
    dropout_probability = 0.0
    if func in _DROPOUT_FUNCTIONS and kwargs["training"]:
        dropout_probability = kwargs["p"]
    elif func in RECURRENT_FUNCTIONS and not kwargs and args[get_dropout_index(args) + 1]:
        dropout_probability = args[get_dropout_index(args)] if args[get_dropout_index(args) - 1] > 1 else 0.0
    elif func is F.multi_head_attention_forward and kwargs["training"]:
        dropout_probability = args[10]
    elif func is F.scaled_dot_product_attention:
        dropout_probability = args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0)
    return "dropout is active. Call .eval() on its module, or pass training=False" if dropout_probability else None


def check_operations(network: Model, x: Tensor) -> None:
    """Trace `network` on `x`, and raise UserError if it is in training mode or ends in a sigmoid or softmax."""
    with torch.no_grad(), seeded("detector check"), _TracingMode() as mode:
        output = network(x.detach().clone())
    if isinstance(output, Tensor) and (activation := mode.activations.get(output)):
        raise InvalidDetectorError(f"the detector ends in {activation}; {_LOGITS_HINT}")


def check_output_values(network: Model, x: Tensor, output: Tensor, bonafide: int) -> None:
    """Raise UserError if `output`, which is `network(x)`, holds (log-)probabilities that tracing cannot detect.

    This covers NumPy, TorchScript and hand-written activations. Logits can match a pattern by coincidence, so a match
    counts only if it also holds on six other inputs.
    """
    values = output.detach().float().reshape(len(x), -1).cpu()
    # An unsaturated probability cannot be told from a small logit, and ranks inputs as its logit does.
    patterns = {"saturated probabilities": ((values - 1).abs() < TOLERANCE, _is_in_unit_interval)}
    if values.shape[1] == 2:
        # (0, score) is the usual way to write one logit as two, and has logsumexp = 0 for a very negative score.
        patterns["probabilities"] = (_sums_to_one(values), _sums_to_one)
        patterns["log-probabilities"] = (_exp_sums_to_one(values) & (values[:, 1 - bonafide] != 0), _exp_sums_to_one)
    else:
        patterns["saturated log-probabilities"] = (values == 0, lambda values: values <= 0)
    for description, (matches, predicate) in patterns.items():
        if matches.any() and predicate(values).all() and x.any() and _holds_on_probes(network, x, predicate):
            raise InvalidDetectorError(f"the detector returns {description}; {_LOGITS_HINT}")


def _is_in_unit_interval(values: Tensor) -> Tensor:
    return (values >= 0) & (values <= 1)


def _sums_to_one(values: Tensor) -> Tensor:
    return (values >= 0).all(1) & ((values.sum(1) - 1).abs() < TOLERANCE)


def _exp_sums_to_one(values: Tensor) -> Tensor:
    return _sums_to_one(values.exp())


def _holds_on_probes(network: Model, x: Tensor, predicate: Callable[[Tensor], Tensor]) -> bool:
    """Return whether the outputs for six inputs of the shape of `x` all satisfy `predicate`."""
    with torch.no_grad(), seeded("detector check"):
        probes = (2 * x, make_test_signal(len(x), x.shape[1]).to(x), 0.1 * torch.randn_like(x))
        outputs = (network(sign * probe).float().reshape(len(x), -1) for probe in probes for sign in (1, -1))
        return all(predicate(output).all() for output in outputs)
