"""`Results` with chosen scores, for tests that need no detector."""

from dgap_bench.results.results import Results
from dgap_bench.results.schema import CLEAN, WORST, AttackInfo, DetectorInfo, RowInfo, RunInfo, ScoreRow


def make_results(bonafide_scores, spoof_scores):
    """Return a run with `bonafide_scores` for every defense. `spoof_scores` maps defense → attack → scores."""
    rows = [RowInfo(name=defense, detector="detector", variant="") for defense in spoof_scores]
    labels = next(iter(spoof_scores.values()))
    attacks = {label: AttackInfo(name=label) for label in labels if label not in (CLEAN, WORST)}
    detector = DetectorInfo(name="detector", attacks=attacks, worst=list(attacks) if WORST in labels else [])
    scores = []
    for row in rows:
        groups = {(attack, "spoof"): values for attack, values in spoof_scores[row.name].items()}
        for (attack, label), values in (groups | {(CLEAN, "bonafide"): bonafide_scores}).items():
            scores += [
                ScoreRow(*row.id, attack, f"{label}-{index}", label, value, None, None)
                for index, value in enumerate(values)
            ]
    return Results(RunInfo.model_construct(detectors={"detector": detector}, rows=rows), scores, scores)
