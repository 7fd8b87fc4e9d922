"""Runs with adaptive attacks: the worst case, resubmission, adaptive tuning and audio quality."""

import json

import numpy as np
import pytest

import dgap_bench as db
from dgap_bench.datasets.suite import load_suite

SHORT_APGD = "apgd-eot:steps=4"


def test_dgap_plus_predicted_y_matches_measured_y(run):
    (row,) = run("-d", "dgap-plus", "-a", "pgd-l2").info["rows"]
    assert row["tuning"]["predicted_y"] == pytest.approx(row["tuning"]["measured_y"])


def test_worst_case_selection_and_report_use_separate_draws(run):
    result = run(
        "-d", "itna:sigma=0.03", "-a", "pgd-linf", "-a", "pgd-l2", "-a", "bpda-eot", "-a", SHORT_APGD, "-a", "resubmit"
    )
    assert result.info["detectors"]["demo-res"]["worst"] == ["pgd-linf", "bpda-eot", SHORT_APGD]
    reported, sampled = (
        {(row["attack"], row["utterance"]): float(row["score"]) for row in result.table(name)}
        for name in ("scores.csv", "worst-draws.csv")
    )
    worst = {utterance: score for (attack, utterance), score in reported.items() if attack == "worst"}
    assert len(worst) == 2 and len(sampled) == 2 * 4  # bpda-eot ran on two spoofs only
    for utterance, score in worst.items():
        assert score == reported[max((key for key in sampled if key[1] == utterance), key=sampled.get)]
    assert all(reported[key] != score for key, score in sampled.items())
    assert "worst" not in {row["attack"] for row in run("-d", "none", "-a", "pgd-linf").table("results.csv")}


def test_resubmission_raises_scores_only_for_random_defense(run):
    once, repeated = (run("-d", "qt:bits=6", "-d", "itna", "-a", f"resubmit:submissions={count}") for count in (1, 8))
    assert once.scores("qt") == pytest.approx(repeated.scores("qt"), abs=1e-6)
    gains = np.subtract(repeated.scores("itna"), once.scores("itna"))
    assert gains.min() == 0 and gains.max() > 0.05


def test_variant_is_tuned_under_adaptive_attack(run, tiny, tmp_path):
    suite = tmp_path / "variants.toml"
    variant = (
        'lpf.variant = { tuned_on = "bpda-eot", grid.cutoff = [2000, 7000] }\ndgap.variant.tuned_on = "bpda-eot"\n'
    )
    suite.write_text(tiny.read_text().replace("[defenses]\n", f"[defenses]\n{variant}dgap.variant.grid.gamma = [1]\n"))
    result = run("--suite", suite, "-d", "lpf:tuned_on=bpda-eot", "-d", "dgap:tuned_on=bpda-eot", "-a", "bpda-eot")
    assert result.status == 0, result.stderr
    for row in result.info["rows"]:
        assert (row["variant"], row["tuning"]["attack"], row["tuning"]["settings"]) == (
            "tuned_on=bpda-eot",
            "bpda-eot",
            2,
        )
        assert row["tuning"]["predicted_y"] == row["tuning"]["measured_y"]
    assert {row["attack"] for row in result.table("calibration-scores.csv")} == {"clean", "bpda-eot"}
    assert "2 to 64 settings" in run("-d", "dgap:tuned_on=bpda-eot").stderr


def test_variant_optimum_at_grid_boundary_is_reported(run, plugin):
    file = plugin("""
        @register_defense("mute")
        class Mute(Defense):
            level: int = 1
            grid = {"level": (1, 2, 3)}
            def transform(self, x):
                return x * (self.level == 3)
    """)
    result = run("--plugin", file, "-d", "mute:tuned_on=bpda-eot", "-a", "bpda-eot")
    assert "level=3 (end of the grid: level)" in result.stdout, result.stderr


def test_learn_receives_calibration_spoofs_of_same_system(run, plugin, tiny, tmp_path):
    file = plugin("""
        @register_attack("count")
        class Count(Attack):
            budget = None
            def learn(self, detector, spoofs):
                self.count = len(spoofs)
            def perturb(self, target, x):
                return torch.full_like(x, self.count / 8)

        @register_detector("mean")
        def mean(x):
            return torch.stack([0 * x.mean(1), 8 * x.mean(1)], 1)
    """)
    systems = {
        "a": ["calibration-000-en-world", "calibration-002-it-world", "test-000-en-world"],
        "b": ["test-002-it-world"],
    }
    (tmp_path / "s.toml").write_text(
        tiny.read_text() + "[systems]\n" + "".join(f"{k} = {v}\n" for k, v in systems.items())
    )
    result = run("--suite", tmp_path / "s.toml", "--plugin", file, "-m", "mean", "-d", "none", "-a", "count", "--force")
    assert result.scores("none")[-3:] == [2, 1, 3]


def test_unknown_art_method_is_reported(run):
    assert "method=np" in run("-d", "none", "-a", "art:method=np").stderr


def test_audio_quality_is_relative_to_original(run, tiny):
    result = run("-d", "none", "-d", "itna:sigma=0.01", "-a", "noise")
    none, noisy = (row["quality"] for row in json.loads((result.out / "details.json").read_text())["rows"])
    suite = load_suite(tiny)
    power = {
        label: np.mean(
            [
                db.read_audio(f"{suite.data}/{utterance.path}").square().mean()
                for utterance in suite.list_utterances("test")
                if utterance.label == label
            ]
        )
        for label in ("bonafide", "spoof")
    }
    assert (none["clean"]["snr"], none["clean"]["stoi"]) == (None, pytest.approx(1))
    assert none["noise"]["snr"] == pytest.approx(10 * np.log10(power["spoof"] / 0.005**2), abs=0.1)
    assert noisy["clean"]["snr"] == pytest.approx(10 * np.log10(power["bonafide"] / 0.01**2), abs=0.1)
    assert 0.8 < noisy["clean"]["stoi"] < 0.999
