"""Users' own detectors: Hugging Face classifiers, detectors without gradients, and invalid detectors."""

from pathlib import PureWindowsPath

import pytest
import torch

import dgap_bench as db
from dgap_bench.utils.paths import PACKAGE_DATA

WRAPPED = """
inner = load_detector("demo-res")

@register_detector("mine", window=16000)
def mine(x):
    return {}
"""


@pytest.fixture(scope="module")
def save_classifier(tmp_path_factory):
    """Save a small wav2vec2 classifier with `labels`, and return its directory."""
    transformers = pytest.importorskip("transformers")

    def save(*labels):
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        front_end = {"conv_dim": [8] * 7, "conv_bias": True, "feat_extract_norm": "layer", "initializer_range": 0.5}
        config = transformers.Wav2Vec2Config(**sizes, **front_end, id2label=dict(enumerate(labels)))
        directory = tmp_path_factory.mktemp("classifier")
        with db.seeded(0):
            transformers.Wav2Vec2ForSequenceClassification(config).save_pretrained(directory)
        transformers.Wav2Vec2FeatureExtractor(do_normalize=True).save_pretrained(directory)
        return directory

    return save


def compute_reference_logits(directory, x):
    import transformers

    inputs = transformers.AutoFeatureExtractor.from_pretrained(directory)(
        list(x.numpy()), sampling_rate=16000, return_tensors="pt"
    )
    return transformers.AutoModelForAudioClassification.from_pretrained(directory)(**inputs).logits.detach()


@pytest.mark.parametrize(
    ("labels", "parameters", "column", "sign"),
    [
        (("Real", "Fake"), "", 0, 1),
        (("tts", "vc", "bona-fide"), "", 2, 1),
        (("LABEL_0", "LABEL_1"), ",bonafide=LABEL_1", 1, 1),
        (("spoof",), "", 0, -1),
        (("score",), ",bonafide=high", 0, 1),
    ],
)
def test_hugging_face_logit_matches_transformers(save_classifier, speech, labels, parameters, column, sign):
    directory = save_classifier(*labels)
    actual = db.load_detector(f"hf:{directory}{parameters}")(speech)[:, 1]
    torch.testing.assert_close(
        actual, sign * compute_reference_logits(directory, speech)[:, column], atol=1e-3, rtol=1e-3
    )


def test_hugging_face_gradient_includes_normalization(save_classifier, speech):
    detector, x = db.load_detector(f"hf:{save_classifier('real', 'fake')}"), speech[:1].clone().requires_grad_()
    (gradient,) = torch.autograd.grad(detector(x)[0, 1], x)
    assert abs(torch.cosine_similarity(gradient, x)) < 1e-4 < gradient.norm()  # The score is invariant to gain.
    assert detector(speech[:1, :160]).isfinite().all()


@pytest.mark.parametrize("labels", [("LABEL_0", "LABEL_1"), ("score",)])
def test_ambiguous_labels_require_bonafide_parameter(save_classifier, labels):
    with pytest.raises(db.UserError, match="bonafide="):
        db.load_detector(f"hf:{save_classifier(*labels)}")


def test_hugging_face_labels_are_part_of_store_key(save_classifier, run):
    runs = [
        run("-m", f"hf:{save_classifier(*labels)},window=8000", "-d", "none", "--force")
        for labels in (("real", "fake"), ("fake", "real"))
    ]
    assert [(result.status, result.info["units_reused"]) for result in runs] == [(0, 0), (0, 0)]


def test_hub_name_and_revision_reach_transformers_and_are_recorded(save_classifier, run, monkeypatch):
    import transformers

    class MockWindowsPath(PureWindowsPath):
        def expanduser(self):
            return self

        def is_dir(self):
            return False

    directory, requests = save_classifier("real", "fake"), set()
    with pytest.raises(db.UserError, match="local directory"):
        db.load_detector(f"hf:{directory},revision=abc123")
    for auto_class in (transformers.AutoModelForAudioClassification, transformers.AutoFeatureExtractor):

        def load_local(name, revision, load=auto_class.from_pretrained, **options):
            requests.add((name, revision))
            return load(directory, **options)

        monkeypatch.setattr(auto_class, "from_pretrained", load_local)
    monkeypatch.setattr("dgap_bench.detectors.huggingface.Path", MockWindowsPath)
    result = run("-m", "hf:org/name,revision=abc123", "-d", "none", "-a", "pgd-l2", "--force")
    assert (result.status, requests) == (0, {("org/name", "abc123")})
    assert result.info["detectors"]["hf:org/name,revision=abc123"]["parameters"] == {"revision": "abc123"}


def test_spectrogram_classifier_is_scored_without_gradients(save_classifier, speech, tmp_path):
    import transformers

    sizes = {"d_model": 8, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 8}
    config = transformers.WhisperConfig(**sizes, id2label={0: "fake", 1: "real"})
    transformers.WhisperForAudioClassification(config).save_pretrained(tmp_path)
    transformers.WhisperFeatureExtractor().save_pretrained(tmp_path)
    logits = db.load_detector(f"hf:{tmp_path}")(speech[:1].clone().requires_grad_())
    torch.testing.assert_close(logits, compute_reference_logits(tmp_path, speech[:1]))
    assert not logits.requires_grad


@pytest.mark.parametrize(
    ("body", "cause"), [("inner(x).flip(1)", "inverted"), ("(1e4 * x.sum(1)).sin()", "near chance")]
)
@pytest.mark.slow
def test_inverted_or_chance_detector_is_rejected_before_attacks(run, cli, plugin, tmp_path, body, cause):
    arguments = ["--plugin", plugin(WRAPPED.format(body)), "-m", "mine", "--suite", "demo"]
    result = run(*arguments)
    assert result.status == 2 and cause in result.stderr
    assert "attack with" not in cli("store", "show", "--store", tmp_path / "store").stdout
    assert cause in cli("check-detector", *arguments, "-j1", "--limit", 16).stdout


def test_check_detector_reports_purifier_cost(cli):
    output = cli("check-detector", "-m", "demo-res", "-j1", "--limit", 8).stdout
    assert "The detector suits this audio" in output
    assert "diffpure:t=20" in output.splitlines()[-1] and "t=300" not in output.splitlines()[-1]


def test_gradient_free_detector_gets_transfer_and_black_box_attacks(run, plugin, tiny, tmp_path):
    suite = tmp_path / "short.toml"
    suite.write_text(tiny.read_text().replace("[attacks]", "[attacks]\nblack-box.steps = 20\ntransfer.steps = 5"))
    file = plugin(WRAPPED.format("inner(torch.from_numpy(x.numpy()))"))
    result = run("--plugin", file, "-m", "mine", "-m", "demo-inc", "-d", "none", "-d", "qt", "--suite", suite)
    assert result.status == 0, result.stderr
    assert {row["attack"] for row in result.table("results.csv") if row["detector"] == "mine"} == {
        "clean",
        "black-box",
        "transfer",
    }
    assert result.stdout.count("has no gradients") == 1 and "transfer was made on demo-res" in result.stdout


def test_gradient_free_attacks_raise_score(detector, speech):
    queries, x = [], speech[3:]

    def score_without_gradient(audio):
        queries.append(len(audio))
        return detector(audio.detach())

    transfer = db.load_attack("transfer")
    transfer.prepare([db.load_detector("demo-inc")])
    with db.seeded(0):
        noise = (x + 0.005 * torch.randn_like(x).sign()).clamp(-1, 1)
        attacked = [
            transfer(score_without_gradient, x),
            db.load_attack("black-box", steps=300)(score_without_gradient, x),
        ]
    assert sum(queries) == 3 * 300
    for output in attacked:
        assert detector(output)[:, 1].mean() > max(detector(x)[:, 1].mean(), detector(noise)[:, 1].mean()) + 0.2


def test_window_parameter_crops_input(detector, speech):
    short = db.load_detector("demo-res:window=4000")
    torch.testing.assert_close(short(speech), detector.network(speech[:, :4000]))
    with pytest.raises(db.UserError, match="cannot read a window of 3"):
        db.load_detector("demo-res", window=3)


@pytest.mark.slow
def test_fine_tuned_wav2vec2_classifier_is_attacked(reference, run, tmp_path):
    """Downloads 360 MB, so it runs only if the reference data is present."""
    transformers, base = pytest.importorskip("transformers"), "facebook/wav2vec2-base-960h"
    try:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(base)
    except OSError:
        pytest.skip(f"{base} cannot be downloaded")
    with db.seeded(0):
        model = transformers.Wav2Vec2ForSequenceClassification.from_pretrained(
            base, num_hidden_layers=1, id2label={0: "fake", 1: "real"}, classifier_proj_size=16
        ).eval()
    files = sorted((PACKAGE_DATA / "demo" / "calibration").rglob("*.flac"))
    inputs = extractor([db.read_audio(file).numpy() for file in files], sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        pooled = model.wav2vec2(inputs.input_values).last_hidden_state.mean(1)
    labels = torch.tensor([file.parent.name == "bonafide" for file in files]).long()
    optimizer = torch.optim.Adam([*model.projector.parameters(), *model.classifier.parameters()], 0.01)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model.classifier(model.projector(pooled)), labels).backward()
        optimizer.step()
    for part in (model, extractor):
        part.save_pretrained(tmp_path / "model")

    result = run("-m", f"hf:{tmp_path / 'model'}", "-d", "none", "-a", "pgd-linf")
    bonafide, spoof, attacked = torch.tensor(result.scores("none")).view(3, 3).mean(1)
    assert spoof < bonafide < attacked
    with pytest.raises(db.UserError, match="not a trained classifier"):
        db.load_detector(f"hf:{base}")
