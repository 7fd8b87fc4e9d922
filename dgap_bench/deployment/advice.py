"""Whether to deploy a calibration, from its results on the held-out files."""

from collections.abc import Iterator, Mapping

from dgap_bench.deployment.assessment import Assessment, Count, Trial
from dgap_bench.metrics.bootstrap import compute_rate_interval
from dgap_bench.results.schema import CLEAN, WORST

MAJORITY = 0.5


def iter_caveats(trial: Trial) -> Iterator[str]:
    """Yield the sentences that qualify the results in `trial`."""
    if trial.false_accepts:
        yield "A false accept is a spoof whose score reaches the threshold. The verdict bonafide needs more than that."
    if WORST in trial.false_accepts:
        yield f"{WORST} takes each spoof's best attack within the ℓ∞ budget only, so another row can be higher."
    if trial.long_bonafide["bonafide"] < MAJORITY * trial.long_bonafide.total():
        yield "Most long genuine recordings are not accepted, since every window must pass. Score shorter ones."


def _find_strongest_attack(false_accepts: Mapping[str, Count]) -> tuple[str, Count]:
    """Return the row of the table with the highest rate. `worst` wins a tie."""
    return max(false_accepts.items(), key=lambda row: (row[1].events / row[1].total, row[0] == WORST))


def make_advice(assessment: Assessment) -> str:
    """Return one recommendation for `assessment`, with its evidence."""
    target = assessment.calibration.thresholds.false_reject
    undefended, defended = (list(assessment.trials.values())[index] for index in (0, -1))
    if compute_rate_interval(defended.bonafide["spoof"], defended.bonafide.total())[0] > target:
        return f"Do not deploy: it rejects more than {target:g}% of genuine files. Calibrate on audio more like them."
    if defended.bonafide["bonafide"] < MAJORITY * defended.bonafide.total():
        return "Do not deploy: it is unsure of most genuine files. Calibrate on more audio like them."
    if not defended.false_accepts:
        return "Undecided: without spoofs, nothing shows whether it stops any. Give some with --spoof."
    if defended.false_accepts[CLEAN].events > MAJORITY * defended.false_accepts[CLEAN].total:
        return "Do not deploy: it accepts most spoofs even with no attack."
    if defended is undefended or list(defended.false_accepts) == [CLEAN]:
        return "It meets the target on clean audio. This says nothing of a defense against attacks."
    attack_before, before = _find_strongest_attack(undefended.false_accepts)
    attack_after, after = _find_strongest_attack(defended.false_accepts)
    baseline = f"{before.events} of {before.total} ({attack_before}) without it"
    change = f"its highest false-accept rate is {after.events} of {after.total} ({attack_after}), against {baseline}"
    if compute_rate_interval(*after)[1] >= compute_rate_interval(*before)[0]:
        return f"Do not deploy the defense on this evidence: {change}, which is within the noise or worse."
    if after.events > MAJORITY * after.total:
        return f"Do not rely on the defense: {change}."
    return f"Deploy the defense: {change}. An attack that is made for it may yet do better."
