"""Small hand-computable `Results`."""

from dgap_bench.results.results import Results
from dgap_bench.results.schema import RowId, RunInfo, ScoreRow

ROW_ID = RowId("detector", "defense", "level=1")


def make_scores(attack, label, values, row_id=ROW_ID):
    """Return one `ScoreRow` per value, for the utterances `label`-0, `label`-1 and so on."""
    return [
        ScoreRow(*row_id, attack, f"{label}-{index}", label, float(value), None, None)
        for index, value in enumerate(values)
    ]


def make_results(attack_settings=None, errors=None):
    """Return one row under the attack `pgd`. The calibration split puts the threshold in (-0.5, 0.5]."""
    info = RunInfo(
        request="request-hash",
        suite={"name": "suite", "version": 1, "description": "", "sha256": ""},
        seed=0,
        limit=None,
        numerics=1,
        audio_sha256={},
        versions={},
        hardware={},
        detectors={"detector": {"name": "detector", "attacks": {"pgd": {"name": "pgd", **(attack_settings or {})}}}},
        left_out=[],
        rows=[{"name": "defense", "detector": "detector", "variant": "level=1", "errors": errors or {}}],
        units_computed=0,
        units_reused=0,
    )
    scores = [
        *make_scores("clean", "bonafide", [5, 4, 3, -1]),
        *make_scores("clean", "spoof", [-4, -3, -2, 1]),
        *make_scores("pgd", "spoof", [6, 7, -2, 2]),
    ]
    return Results(info, scores, make_scores("clean", "bonafide", [0.5, 2]) + make_scores("clean", "spoof", [-2, -0.5]))
