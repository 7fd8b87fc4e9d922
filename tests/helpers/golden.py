"""The runs behind tests/data/golden.json. `python -P tests/helpers/golden.py` prints that file anew.

Only the public API is used, so that any release can compute the scores.
"""

import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path

import dgap_bench as db

SUITE = """
format_version = 1
name = "golden"
version = 1
description = "One utterance per class and split."
seed = 0
tune_on = ["pgd-linf"]
"""
DEMO_SUITE = f"""{SUITE}
paths = {{ "" = "{{split}}/{{label}}/{{id}}.flac" }}
splits.calibration = {{ bonafide = ["calibration-000-en-bonafide"], spoof = ["calibration-000-en-world"] }}
splits.test = {{ bonafide = ["test-000-en-bonafide"], spoof = ["test-000-en-world"] }}
attacks.pgd-linf = {{ eps = 0.005, steps = 5 }}
attacks.pgd-l2 = {{ eps = 1.0, steps = 3 }}
attacks.bpda-eot = {{ eps = 0.005, steps = 2, draws = 2, adaptive = true }}
defenses.rs.draws = 2
detectors.demo-res = {{}}
"""
LA19_SUITE = f"""{SUITE}
paths.LA_D = "LA/ASVspoof2019_LA_dev/flac/{{id}}.flac"
splits.calibration = {{ bonafide = ["LA_D_2237304"], spoof = ["LA_D_1055758"] }}
splits.test = {{ bonafide = ["LA_D_1711559"], spoof = ["LA_D_1137303"] }}
attacks.pgd-linf = {{ eps = 0.005, steps = 2 }}
detectors.aasist = {{}}
"""
DGAP = "dgap:t_g=40,t_p=160,eta=0.5"
DEMO_CASES = {
    "defenses": {"defenses": ["none", "rs:sigma=0.01", "lpc:order=16", DGAP]},
    # No adaptive attack here: its score moves by 0.3 between torch's AVX2 and scalar kernels.
    "spectrogram": {"defenses": ["diffpure:t=80"], "purifier": "spectrogram", "attacks": ["pgd-linf", "pgd-l2"]},
    "multi-step waveform": {"defenses": ["diffpure:t=80"], "purifier": "waveform:steps=3"},
    "multi-step spectrogram": {"defenses": ["diffpure:t=80"], "purifier": "spectrogram:steps=3", "attacks": []},
    "channel": {"defenses": ["none"], "attacks": ["pgd-linf"], "suite_text": f'channel = "g711-ulaw"{DEMO_SUITE}'},
}


def compute_scores(directory, suite_text, **options):
    """Evaluate in `directory`, and return NUMERICS and the test scores as {defense: {attack: [score, ...]}}."""
    (suite_path := directory / "golden.toml").write_text(suite_text)
    results = db.evaluate(suite_path, store=directory, device="cpu", jobs=1, force=True, progress=False, **options)
    scores = defaultdict(dict)
    for row in results.scores:
        if row.attack != "worst":
            scores[row.defense].setdefault(row.attack, []).append(round(row.score, 5))
    return {"numerics": results.info.numerics, "scores": scores}


def compute_demo_scores(directory, case):
    options = {"suite_text": DEMO_SUITE, "data": Path(db.__file__).parent / "data" / "demo"} | DEMO_CASES[case]
    return compute_scores(directory, detectors=["demo-res"], **options)


def compute_aasist_scores(directory, reference):
    options = {"detectors": ["aasist"], "defenses": ["none"], "data": reference, "weights": reference / "checkpoints"}
    return compute_scores(directory, LA19_SUITE, **options)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        golden = {case: compute_demo_scores(Path(name), case) for case in DEMO_CASES}
        golden["aasist"] = compute_aasist_scores(Path(name), Path(os.environ["DGAP_BENCH_TEST_DATA"]))
    print(json.dumps(golden, indent=1))
