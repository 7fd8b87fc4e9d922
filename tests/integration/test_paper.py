"""The paper's purifier, protocol and downloads."""

import functools
import json
import re
import shutil

import numpy as np
import pytest
import torch

import dgap_bench as db
from dgap_bench.core.probing import make_test_signal
from dgap_bench.datasets.formats.protocols import read_protocol
from dgap_bench.datasets.paper import load_paper
from dgap_bench.datasets.sampling import sample_utterances
from dgap_bench.datasets.suite import find_suite_file, load_suite
from dgap_bench.diffusion.model import BUNDLED_PURIFIERS, DiffusionModel
from dgap_bench.diffusion.schedule import compute_scales
from dgap_bench.evaluation.defense_plan import DefensePlanner, list_all_defenses
from dgap_bench.utils.paths import PACKAGE_DATA

PROTOCOLS = "ASVspoof2019_LA_cm_protocols"


@pytest.fixture(scope="module")
def write_checkpoint(reference, formula_weights, tmp_path_factory):
    pytest.importorskip("diffusers")

    @functools.cache
    def write_file(size):
        path = tmp_path_factory.mktemp("adm") / "model300000.pt"
        torch.save(formula_weights(json.loads((reference / "oracles/adm-shapes.json").read_text())[size]), path)
        return path

    return write_file


@pytest.fixture
def adm(write_checkpoint):
    return write_checkpoint("small")


@pytest.mark.parametrize("size", ["small", "full"])
def test_adm_matches_oracle(size, write_checkpoint, reference, request):
    if size == "full" and not request.config.getoption("--large"):
        pytest.skip("requires 5 GB of memory and --large")
    oracle = np.load(reference / "oracles/adm-outputs.npz")
    network = DiffusionModel.load(write_checkpoint(size)).denoiser
    x, t, expected = (torch.from_numpy(oracle[key]) for key in ("x", "t", size))
    error = (network.unet(x, t).sample - expected).abs().max().item()
    print(f"largest error, {size}: {error:.2g}")
    assert error < 1e-3
    signal, noise = compute_scales(t.float(), x)
    torch.testing.assert_close(signal * network(x, t.float()) + noise * expected[:, :3], x, atol=1e-3, rtol=0)


def test_authors_checkpoint_selects_paper_defaults(adm, reference, monkeypatch):
    aasist = db.load_detector("aasist", reference / "checkpoints")
    gate = db.load_defense("dgap", detector=aasist, purifier=str(adm))
    assert (gate.t_g, gate.t_p, gate.eta) == (40, 280, 1.0672)
    with pytest.raises(db.UserError, match="no calibration"):  # The authors' η applies only to their t_g.
        db.load_defense("dgap", detector=aasist, purifier=str(adm), t_g=60)
    levels = []
    monkeypatch.setattr(
        "dgap_bench.diffusion.networks.adm.Adm.forward", lambda _, x, level: levels.append(level.item()) or x
    )
    gate.probe.transform(make_test_signal())
    assert levels == list(range(40, 0, -1))
    db.load_purifier(f"{adm}:steps=4").purify(make_test_signal(), 40)
    assert levels[40:] == [40, 30, 20, 10]


def test_adm_fine_tuning_saves_updated_weights(adm, cli, tmp_path):
    (tmp_path / "speech").mkdir()
    for index in range(2):
        db.write_audio(tmp_path / f"speech/{index}.flac", make_test_signal(2)[index])
    arguments = ["train", "purifier", "--audio", tmp_path / "speech", "--from", adm, "--steps", 1, "--batch", 1]
    assert "--space is waveform" in cli(*arguments, "--space", "waveform", "--out", tmp_path / "no").stderr
    assert cli(*arguments, "--space", "spectrogram", "--out", tmp_path / "tuned").exit_code == 0
    before, after = (DiffusionModel.load(path).denoiser.unet.conv_in.weight for path in (adm, tmp_path / "tuned"))
    assert (after - before).abs().max().item() == pytest.approx(
        1e-4, rel=0.05
    )  # Adam's first step is the learning rate.


def test_paper_y_equals_clean_plus_mean_attacked_eer():
    for name in ("oblivious", "adaptive"):
        for clean, *attacked, y in (row for rows in load_paper().tables[name].rows.values() for row in rows.values()):
            assert clean + np.mean(attacked) == pytest.approx(y, abs=0.016)


def test_sampled_splits_depend_only_on_seed_and_protocols(reference, tmp_path):
    shutil.copytree(reference / "LA" / PROTOCOLS, tmp_path / PROTOCOLS, copy_function=shutil.copyfile)
    for file in (tmp_path / PROTOCOLS).iterdir():
        file.write_text("\n".join(reversed(file.read_text().splitlines())))
    suite = load_suite("paper")
    first, second = (sample_utterances(suite, data, 12) for data in (reference, tmp_path))
    assert first.splits == second.splits and first.sha256 == suite.sha256
    assert first.splits["test"].spoof[:5] == sample_utterances(suite, tmp_path, 5).splits["test"].spoof
    assert first.splits != sample_utterances(suite.with_changes(seed=1), tmp_path, 12).splits
    with pytest.raises(
        db.UserError, match=r"needs 500 calibration .* found 366 bonafide and 342 spoof.*--limit 342 would"
    ):
        sample_utterances(suite, tmp_path)


def test_suite_mixes_listed_and_sampled_splits(reference):
    suite = load_suite("la19").with_changes(splits={"calibration": load_suite("la19-mini").splits["calibration"]})
    del suite.draw["calibration"]
    sampled = sample_utterances(suite, reference, 3)
    assert [len(sampled.list_utterances(split)) for split in ("calibration", "test")] == [120, 6]
    assert sampled.sha256 == suite.sha256


def test_la19_calibration_excludes_purifier_training_speakers(reference):
    speaker = {
        utterance.name: utterance.speaker
        for file in (reference / "LA" / PROTOCOLS).iterdir()
        for utterance in read_protocol(file)
    }
    training_speakers = {speaker[utterance.id] for utterance in load_suite("la19-mini").list_utterances("train")}
    suite = load_suite("la19")
    suite.draw["test"].size = 18
    sampled = sample_utterances(suite, reference, 162)
    assert len(sampled.list_utterances("calibration")) == 324
    assert not training_speakers & {speaker[utterance.id] for utterance in sampled.list_utterances("calibration")}


@pytest.mark.slow
def test_paper_suite_from_fetch_to_leaderboard(mirror, cli, adm, reference, tmp_path, monkeypatch):
    """For speed, the bundled network replaces the ADM's forward pass, which test_adm_matches_oracle covers."""
    suite = sample_utterances(load_suite("paper"), reference, 2)
    files = [utterance.path for split in suite.splits for utterance in suite.list_utterances(split)]
    files += [f"{PROTOCOLS}/{path.name}" for path in (reference / "LA" / PROTOCOLS).iterdir()]
    mirror.serve_corpus({f"LA/{name}": (reference / "LA" / name).read_bytes() for name in files})
    for file in (adm, reference / "checkpoints/AASIST.pth"):
        mirror.files[file.name] = file.read_bytes()
    assert "fetch purifier" in cli("run", "--suite", "paper").stderr
    result = mirror.run_fetch("aasist", "purifier", "la19")
    assert result.exit_code == 0, result.output
    assert mirror.run_fetch("aasist", "purifier", "la19").stdout.count("already exists") == 3

    small = DiffusionModel.load(BUNDLED_PURIFIERS["spectrogram"])
    monkeypatch.setattr(
        DiffusionModel, "purify", lambda _, x, level, steps, original=DiffusionModel.purify: original(small, x, level)
    )
    attacks = ["-a", "pgd-l2", "-a", "bpda-eot"]
    quick = (
        find_suite_file("paper")
        .read_text()
        .replace('["pgd-linf", "pgd-l2", "cw"]', '["pgd-l2"]')
        .replace('"paper"', '"quick"')
    )
    for old, new in {
        "steps = 10": "steps = 1",
        "steps = 20\ndraws = 8": "steps = 1\ndraws = 1",
        "= 120": "= 1",
    }.items():
        quick = quick.replace(old, new)
    (tmp_path / "board/suites").mkdir(parents=True)
    (file := tmp_path / "board/suites/quick.toml").write_text(quick)
    defenses = ["-d", "dgap", "-d", "wavepurifier:scale=1"]
    result = cli("run", "--suite", file, "--limit", 2, "-j1", *defenses, *attacks, "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert re.search(r"t_g=40, t_p=280, gamma=1\.29.*1\.0672", result.stdout) and adm.name in result.stdout
    info = json.loads((tmp_path / "out/run.json").read_text())
    assert info["detectors"]["aasist"]["missed_spoofs"] == {"calibration": [], "test": []}
    cells = [line.split(",")[1:6] for line in (tmp_path / "out/results.csv").read_text().splitlines()[1:]]
    assert [cell for cell in cells if cell[2] in ("bpda-eot", "worst")] == [["dgap", "", "bpda-eot", "1", "1"]]
    assert "paper&#39;s: 42.34" in (tmp_path / "out/report.html").read_text()
    assert cli("submit", tmp_path / "out", "--name", "ours", "--leaderboard", tmp_path / "board").exit_code == 0
    assert cli("leaderboard", "verify", "--leaderboard", tmp_path / "board").exit_code == 0
    assert str(tmp_path) not in (tmp_path / "board/ours/entry.json").read_text()


def test_retune_restores_grid_search(adm):
    suite = load_suite("paper")
    fixed, retuned = (
        DefensePlanner(suite, weights=adm.parent, retune=retune).plan("dgap", "rawgat-st") for retune in (False, True)
    )
    assert (fixed.grid, fixed.fixed["t_p"], fixed.is_tuned) == ({}, 300, True)
    assert np.prod([len(values) for values in retuned.grid.values()]) == 56_475
    paper_defenses = load_paper().tables["oblivious"].rows["aasist"]
    assert {spec.name for spec in list_all_defenses(suite, None)} == set(paper_defenses)


def test_missed_spoofs_are_excluded_and_counted(run, cli, plugin, tiny, tmp_path):
    """Exclusion depends on the margin, not on the bonafide logit, which is positive for every clip here."""
    directory = PACKAGE_DATA / "demo/test/spoof"
    first = db.read_audio(directory / "test-000-en-world.flac").sum().item()
    file = plugin(f"""
        @register_detector("selective")
        def selective(x):
            return torch.stack([9 - 9.0 * ((x.sum(1) - {first}).abs() < 1e-3), 3 + x.mean(1)], 1)
    """)
    (tmp_path / "drop.toml").write_text("drop_missed_spoofs = true\n" + tiny.read_text())
    result = run("--suite", tmp_path / "drop.toml", "--plugin", file, "-m", "selective", "-d", "none", "--force")
    assert result.info["detectors"]["selective"]["missed_spoofs"] == {"calibration": [], "test": ["test-000-en-world"]}
    assert re.search("selective.*0 calibration.*1 test", result.stdout)
    assert "test-000-en-world" not in (result.out / "scores.csv").read_text()
    assert [row["n_spoof"] for row in result.table("results.csv")] == ["2"] * 5
