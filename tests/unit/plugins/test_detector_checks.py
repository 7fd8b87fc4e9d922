"""A registered detector must be in eval mode and return logits."""

import pytest
import torch
from scipy import special
from torch import nn
from torch.nn import functional as F

import dgap_bench as db
from dgap_bench.plugins.fingerprint import fingerprint_detector


def load_registered(network, **options):
    db.register_detector("mine", **options)(network)
    return db.load_detector("mine")


def compute_logits(x):
    """Return logits of shape (batch, 2) that depend on `x` and are about (-1, 1)."""
    return torch.stack([x[:, 100] - 1, x[:, 200] + 1], 1)


def wrap_numpy(function):
    return lambda z: torch.from_numpy(function(z.numpy()))


ACTIVATIONS = {
    "log_softmax": nn.LogSoftmax(1),
    "softmax": lambda z: z.softmax(1),
    "softmax_column": lambda z: F.softmax(z, 1)[:, 1],
    "log_of_softmax": lambda z: (z.softmax(1) + 1e-9).log(),
    "sigmoid": nn.Sigmoid(),
    "sigmoid_complement": lambda z: 1 - torch.sigmoid(z[:, :1]),
    "sigmoid_ensemble": lambda z: (z[:, 1].sigmoid() + (2 * z[:, 1]).sigmoid()) / 2,
    "logsigmoid": lambda z: F.logsigmoid(z[:, 1]),
    "manual_log_softmax": lambda z: z - z.logsumexp(1, keepdim=True),
    "numpy_softmax": wrap_numpy(lambda z: special.softmax(z, 1)),
    "numpy_log_softmax": wrap_numpy(lambda z: special.log_softmax(z, 1)),
}
SATURATED_ACTIVATIONS = {
    "manual_sigmoid": lambda z: 1 / (1 + (-z[:, 1]).exp()),
    "numpy_sigmoid": wrap_numpy(lambda z: special.expit(z[:, 1])),
    "numpy_elementwise_sigmoid": wrap_numpy(special.expit),
    "numpy_log_softmax_column": wrap_numpy(lambda z: special.log_softmax(z, 1)[:, 1]),
}
VALID_HEADS = {
    "small_logits": lambda z: 0.5 + 1e-3 * z,
    "one_column_in_unit_interval": lambda z: z[:, 1] / 3,
    "zero_spoof_logit": lambda z: torch.stack([0 * z[:, 0], 50 * z[:, 0]], 1),
    "log_likelihood_ratio": lambda z: z.log_softmax(1)[:, 1] - z.log_softmax(1)[:, 0],
    "inverted_sigmoid": lambda z: z[:, 1].sigmoid().logit(),
    "attention_pooling": lambda z: (z.softmax(1) * z).sum(1),
    "hidden_sigmoid": lambda z: z.sigmoid() @ torch.tensor([[1.0, -2], [3, 4]]),
    "instance_norm": lambda z: F.instance_norm(z[:, None])[:, 0] * z,
    "inactive_dropout": lambda z: F.dropout(F.dropout(z, 0.0), 0.5, training=False),
    "numpy": wrap_numpy(lambda z: z),
}


@pytest.mark.parametrize(
    ("name", "scale"),
    [*((name, scale) for name in ACTIVATIONS for scale in (1, 40)), *((name, 40) for name in SATURATED_ACTIVATIONS)],
)
def test_final_activation_is_rejected(speech, name, scale):
    activation = (ACTIVATIONS | SATURATED_ACTIVATIONS)[name]
    detector = load_registered(lambda x: activation(scale * compute_logits(x)))
    for _ in range(2):
        with pytest.raises(db.UserError, match="return logits"):
            detector(speech[:1])


@pytest.mark.parametrize("name", VALID_HEADS)
def test_logits_are_accepted_unchanged(speech, name):
    detector = load_registered(lambda x: VALID_HEADS[name](compute_logits(x)))
    key, random_state = fingerprint_detector(detector).key, torch.get_rng_state()
    for x in (speech, torch.zeros(1, 300)):
        assert torch.equal(detector(x)[:, 1], VALID_HEADS[name](compute_logits(x)).reshape(len(x), -1)[:, -1])
    assert fingerprint_detector(detector).key == key and torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("logits", [[1.0], [0.0], [0.25, 0.75]])
def test_logits_that_resemble_probabilities_by_coincidence_are_accepted(speech, logits):
    x = speech[:1].clone()
    x[0, : len(logits)] = torch.tensor(logits)
    assert load_registered(lambda x: x[:, : len(logits)])(x)[0, 1] == logits[-1]


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(1e-6),
        nn.Dropout1d(),
        nn.BatchNorm1d(4),
        nn.GRU(4, 4, num_layers=2, dropout=0.5),
        nn.TransformerEncoderLayer(4, 1, 4, batch_first=True),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_function_around_training_mode_module_is_rejected(speech, layer):
    detector = load_registered(lambda x: layer(x[:, :16].view(1, 4, 4))[0].reshape(1, -1)[:, :2])
    state = {key: tensor.clone() for key, tensor in layer.named_buffers() if "running" in key}
    with pytest.raises(db.UserError, match="not deterministic"):
        detector(speech[:1])
    assert all(torch.equal(layer.get_buffer(key), tensor) for key, tensor in state.items())
    layer.eval()
    assert torch.equal(detector(speech[:1]), detector(speech[:1]))


def test_run_and_score_reject_class_that_ends_in_log_softmax(run, cli, plugin, speech, tmp_path):
    file = plugin("""
        @register_detector("mine")
        class Mine(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = load_detector("demo-res")

            def forward(self, x):
                return (20 * self.inner(x)).log_softmax(1)
        """)
    db.write_audio(tmp_path / "clip.wav", speech[0])
    ran, scored = (
        run("--plugin", file, "-m", "mine"),
        cli("score", tmp_path / "clip.wav", "--plugin", file, "-m", "mine"),
    )
    assert (ran.status, scored.exit_code) == (2, 2)
    assert "return logits" in ran.stderr and "return logits" in scored.stderr
