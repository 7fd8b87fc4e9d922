"""Defenses as ART preprocessors, ART preprocessors as defenses, and `to_art`."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from art.attacks.evasion import CarliniL2Method, FastGradientMethod, HopSkipJump, ProjectedGradientDescent
from art.defences.preprocessor import FeatureSqueezing
from art.defences.preprocessor.preprocessor import PreprocessorPyTorch
from art.estimators.classification import PyTorchClassifier
from art.preprocessing.expectation_over_transformation import EoTGaussianNoisePyTorch

import dgap_bench as db
from dgap_bench.core.art_adapter import wrap_art_preprocessor
from dgap_bench.core.probing import make_test_signal
from helpers.defenses import DEFENSE_NAMES, build_defense

SAMPLE_COUNT = 512
X = make_test_signal(2, SAMPLE_COUNT).numpy()
BONAFIDE = np.array([[0, 1]], dtype=np.float32)


class Loudness(torch.nn.Module):
    """A detector that scores loud audio as bonafide, behind any defense."""

    def forward(self, x):
        level = 10 * (x.flatten(1).square().mean(1) + 1e-6).sqrt()
        return torch.stack([1.3 - level, level - 1.3], 1)


@pytest.mark.parametrize("name", DEFENSE_NAMES)
def test_defense_works_in_pytorch_classifier(name):
    defense = build_defense(name, Loudness())
    assert isinstance(defense, PreprocessorPyTorch)
    classifier = PyTorchClassifier(
        Loudness(),
        torch.nn.CrossEntropyLoss(),
        (SAMPLE_COUNT,),
        2,
        clip_values=(-1, 1),
        preprocessing_defences=[defense],
    )
    x, loud = X[:1], np.clip(6 * X[:1], -1, 1)
    with db.seeded(0):
        assert classifier.predict(np.concatenate([x, loud])).argmax(1).tolist() == [0, 1]
        assert np.mean(classifier.loss_gradient(x, BONAFIDE) != 0) > 0.8
        assert classifier.class_gradient(X).shape == (2, 2, SAMPLE_COUNT)
        for attack in (
            FastGradientMethod(classifier, eps=0.02, targeted=True),
            ProjectedGradientDescent(classifier, eps=0.02, eps_step=0.01, max_iter=2, targeted=True, verbose=False),
        ):
            assert classifier.predict(attack.generate(x, BONAFIDE))[0, 1] > classifier.predict(x)[0, 1]
        carlini = CarliniL2Method(classifier, targeted=True, max_iter=2, binary_search_steps=1, verbose=False)
        assert np.isfinite(carlini.generate(x, BONAFIDE)).all()
        hop_skip_jump = HopSkipJump(classifier, targeted=True, max_iter=1, max_eval=4, init_eval=4, verbose=False)
        assert np.linalg.norm(hop_skip_jump.generate(x, BONAFIDE, x_adv_init=loud) - x) < np.linalg.norm(loud - x)


@pytest.mark.parametrize("name", DEFENSE_NAMES)
@pytest.mark.parametrize("x", [X, X[:, None].astype(np.float64), X[0]], ids=["rows", "channel, float64", "one"])
def test_numpy_call_matches_transform(name, x):
    defense = build_defense(name, Loudness())
    with db.seeded(0):
        output, labels = defense(x, BONAFIDE)
    with db.seeded(0):
        expected = defense.transform(torch.tensor(x).float().reshape(-1, SAMPLE_COUNT))
    assert (output.shape, output.dtype, labels.tolist()) == (x.shape, x.dtype, [[0, 1]])
    np.testing.assert_array_equal(output.reshape(-1, SAMPLE_COUNT), expected)


def test_gradient_is_identity_for_quantizer_and_exact_for_filter():
    upstream = np.random.default_rng(0).normal(size=X.shape).astype(np.float32)
    np.testing.assert_array_equal(db.load_defense("qt").estimate_gradient(X, upstream), upstream)
    lpf = db.load_defense("lpf")
    reversed_filter = lpf(upstream[:, ::-1] / 10)[0][:, ::-1] * 10
    np.testing.assert_allclose(lpf.estimate_gradient(X, upstream), reversed_filter, atol=1e-4)


def test_set_params_validates_and_reloads():
    defense = db.load_defense("lpf")
    defense.set_params(cutoff=2000)
    np.testing.assert_array_equal(defense(X)[0], db.load_defense("lpf", cutoff=2000)(X)[0])
    for invalid_parameters in ({"cutof": 2000}, {"cutoff": -1}):
        with pytest.raises(db.UserError, match="cutof"):
            defense.set_params(**invalid_parameters)


def test_to_art_matches_defended_detector_and_accepts_index_labels(detector, speech):
    qt, x = db.load_defense("qt", bits=8), speech.numpy()
    classifier = db.to_art(detector, [qt])
    np.testing.assert_allclose(classifier.predict(x[:, None]), detector(qt.transform(speech)), atol=1e-4)
    by_index, one_hot = (classifier.loss_gradient(x, y) for y in (np.ones(6, dtype=int), BONAFIDE.repeat(6, 0)))
    np.testing.assert_array_equal(by_index, one_hot)
    assert (np.abs(one_hot).max(1) > 0).all()


def test_to_art_averages_smoothing_draws():
    deviations = [
        db.to_art(Loudness(), [db.load_defense(name)]).predict(X[:1].repeat(30, 0))[:, 1].std()
        for name in ("itna", "rs")
    ]
    assert deviations[1] < deviations[0] / 4


def test_to_art_chains_numpy_and_torch_preprocessors():
    classifier = db.to_art(Loudness(), [FeatureSqueezing((-1, 1), bit_depth=8), db.load_defense("lpf")])
    assert np.mean(classifier.loss_gradient(X[:1], BONAFIDE) != 0) > 0.9


def test_wrapped_preprocessor_uses_estimate_forward():
    class CoarseMirror(PreprocessorPyTorch):
        def forward(self, x, y=None):
            return (x.flip(1) * 256).round() / 256, y

        def estimate_forward(self, x, y=None):
            return x.flip(1)

    preprocessor, upstream = CoarseMirror(), np.random.default_rng(0).normal(size=X.shape).astype(np.float32)
    defense = wrap_art_preprocessor(preprocessor)()
    np.testing.assert_array_equal(defense(X)[0], preprocessor(X)[0])
    np.testing.assert_array_equal(defense.estimate_gradient(X, upstream), preprocessor.estimate_gradient(X, upstream))


def create_classifiers():
    """Return `lpf` in `to_art`, `lpf` in ART's own classifier, and `to_art` with no defense."""
    lpf = db.load_defense("lpf", cutoff=1000)
    art_classifier = PyTorchClassifier(
        Loudness(), torch.nn.CrossEntropyLoss(), (SAMPLE_COUNT,), 2, preprocessing_defences=[lpf]
    )
    return db.to_art(Loudness(), [lpf]), art_classifier, db.to_art(Loudness())


@pytest.mark.parametrize("shape", [(2, SAMPLE_COUNT, 1), (2, 1, SAMPLE_COUNT)])
def test_singleton_channel_axis_matches_rows(shape):
    x, y = X.reshape(shape), BONAFIDE.repeat(2, 0)
    for classifier in create_classifiers():
        np.testing.assert_array_equal(classifier.predict(x), classifier.predict(X))
        np.testing.assert_array_equal(classifier.loss_gradient(x, y), classifier.loss_gradient(X, y).reshape(shape))
        np.testing.assert_array_equal(classifier.class_gradient(x).reshape(2, 2, -1), classifier.class_gradient(X))
    lpf = db.load_defense("lpf")
    np.testing.assert_array_equal(lpf.estimate_gradient(x, x), lpf.estimate_gradient(X, X).reshape(shape))
    defended, attack = db.defend(Loudness(), lpf), db.load_attack("pgd-linf", steps=1)
    assert torch.equal(defended(torch.tensor(x)), defended(torch.tensor(X)))
    with db.seeded(0):
        expected = attack(defended, torch.tensor(X))
    with db.seeded(0):
        assert torch.equal(attack(defended, torch.tensor(x)), expected.reshape(shape))


@pytest.mark.parametrize("shape", [(1, 2, SAMPLE_COUNT), (1, SAMPLE_COUNT, 2), (SAMPLE_COUNT, 1), (SAMPLE_COUNT, 2)])
def test_multi_channel_or_ambiguous_shape_is_named(shape):
    for function in (*(classifier.predict for classifier in create_classifiers()), db.load_defense("lpf")):
        with pytest.raises(db.UserError, match=re.escape(str(shape))):
            function(np.zeros(shape, np.float32))


@pytest.mark.parametrize("scale", [100, 32767])
def test_integer_dtype_is_named(scale):
    pcm, lpf = (X[:1] * scale).astype(np.int16), db.load_defense("lpf")
    classifiers = create_classifiers()
    for function in (
        *(classifier.predict for classifier in classifiers),
        *(ProjectedGradientDescent(classifier, verbose=False).generate for classifier in classifiers),
        classifiers[0].class_gradient,
        lambda x: classifiers[0].loss_gradient(x, BONAFIDE),
        lambda x: FastGradientMethod(classifiers[2]).generate(x, BONAFIDE),  # ART casts to float32.
        lpf,
        lambda x: lpf.estimate_gradient(x, X[:1]),
        lambda x: db.defend(Loudness(), lpf)(torch.tensor(x)),
        lambda x: db.load_attack("pgd-linf")(Loudness(), torch.tensor(x)),
    ):
        with pytest.raises(db.UserError, match=r"dtype.* (torch\.)?int16"):
            function(pcm)


@pytest.mark.parametrize("row_shape", [(-1,), (-1, 1), (1, -1)])
def test_object_array_matches_single_rows(row_shape):
    rows = [X[0].reshape(row_shape), X[1, :300].reshape(row_shape)]
    x, y = np.fromiter(rows, object), BONAFIDE.repeat(2, 0)
    classifier, lpf = create_classifiers()[0], db.load_defense("lpf")
    attack = FastGradientMethod(classifier, eps=0.02, targeted=True, batch_size=2)
    for function in (
        lambda x: classifier.predict(x),
        lambda x: classifier.compute_loss(x, y[: len(x)]),
        lambda x: classifier.loss_gradient(x, y[: len(x)]) * len(x),
        lambda x: classifier.class_gradient(x),
        lambda x: attack.generate(x, y[: len(x)]),
        lambda x: lpf(x)[0],
        lambda x: lpf.estimate_gradient(x, x),
    ):
        for actual, row in zip(function(x), rows, strict=True):
            np.testing.assert_allclose(actual, function(row[None])[0], atol=1e-7)


class TwoGains(PreprocessorPyTorch):
    def forward(self, x, y=None):
        return torch.cat([x, x / 2]), y


def test_to_art_averages_copies_of_eot_preprocessor():
    classifier, undefended = db.to_art(Loudness(), [TwoGains()]), db.to_art(Loudness())
    np.testing.assert_allclose(classifier.predict(X), (undefended.predict(X) + undefended.predict(X / 2)) / 2, 1e-5)
    expected = undefended.class_gradient(X) / 2 + undefended.class_gradient(X / 2) / 4
    np.testing.assert_allclose(classifier.class_gradient(X), expected, 1e-5)
    deviations = []
    for copy_count in (1, 64):
        eot = EoTGaussianNoisePyTorch(nb_samples=copy_count, clip_values=(-1.0, 1.0), std=0.05)
        with db.seeded(0):
            classifier = db.to_art(Loudness(), [eot, db.load_defense("lpf")], samples=SAMPLE_COUNT)
            deviations.append(classifier.predict(X[:1].repeat(12, 0))[:, 1].std())
            assert classifier.loss_gradient(X[:1], BONAFIDE).all()
    assert deviations[1] < deviations[0] / 3


def test_to_art_pickles_with_art_preprocessors(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("art.config.ART_DATA_PATH", str(tmp_path))
    classifier = db.to_art(detector, [FeatureSqueezing((-1, 1), bit_depth=6), db.load_defense("lpf"), TwoGains()])
    restored = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(restored.predict(X), classifier.predict(X))
    np.testing.assert_array_equal(restored.loss_gradient(X[:1], BONAFIDE), classifier.loss_gradient(X[:1], BONAFIDE))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("eps", "expected_class"), [(0.1, 1), (0.0001, 0)])
def test_auto_attack_runs_within_budget(eps, expected_class):
    x = (torch.tensor(X[:1]) * 32768).round() / 32768
    target = db.defend(Loudness(), db.load_defense("lpf"))
    with db.seeded(0):
        attacked = db.load_attack("art", method="AutoAttack", eps=eps, steps=5)(target, x)
    assert (target(x).argmax(), target(attacked).argmax()) == (0, expected_class)
    assert (attacked - x).abs().max() <= eps


def test_import_preserves_logging_handlers(tmp_path):
    program = f"""
import logging
logging.basicConfig(filename={str(tmp_path / "log")!r}, filemode="w")
from dgap_bench import Defense
logging.warning("still here")
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "still here" in (tmp_path / "log").read_text()
