"""Recomputation of an entry's scores on a random sample of its utterances."""

import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dgap_bench.datasets.sampling import sample_utterances
from dgap_bench.datasets.suite import Split, Suite
from dgap_bench.evaluation.config import RunConfig
from dgap_bench.evaluation.pipeline import run_pipeline
from dgap_bench.evaluation.planning import prepare_experiment
from dgap_bench.plugins.registry import get_entries, load_plugins
from dgap_bench.plugins.spec import PluginSpec, format_parameters
from dgap_bench.results.results import Results
from dgap_bench.results.schema import WORST, DetectorInfo, ScoreKey, ScoreRow
from dgap_bench.utils.errors import PluginError, UserError


class ScorePair(NamedTuple):
    """One score as an entry states it, and as the re-run computes it."""

    stated: ScoreRow
    recomputed: ScoreRow

    @property
    def difference(self) -> float:
        """The stated score minus the recomputed one."""
        return self.stated.score - self.recomputed.score


def rerun_sample(stated: Results, suite: Suite, count: int, seed: int, config: RunConfig) -> Iterator[ScorePair]:
    """Recompute the scores of `stated` on `count` utterances per class, sampled with `seed`.

    Each defense runs with its recorded parameters and the attacks of `suite`. `config` locates the data and plugins.
    """
    load_plugins(*config.plugins)
    info = stated.info
    for row in info.rows:
        if row.name not in get_entries("defense"):
            raise UserError(f"its defense {row.name} is a plugin; read that code, and then pass it with --plugin")
    if suite.draw:
        listed_splits = {name: split for name, split in suite.splits.items() if name not in suite.draw}
        expected = sample_utterances(suite.model_copy(update={"splits": listed_splits}), config.data, info.limit)
        if any(split != suite.splits[name] for name, split in expected.splits.items()):
            raise UserError("its utterances are not those that the suite draws from the protocols")
    # A GPU's random numbers differ from a CPU's, so the device type must be the entry's.
    config = replace(config, device="cuda" if info.hardware.get("device") == "cuda" else "cpu", force=True)
    stated_scores = _index_scores(stated)
    for name, detector in info.detectors.items():
        rows = [row for row in info.rows if row.detector == name]
        sample = _sample_suite(suite, detector, info.limit, count, random.Random(f"{seed} {name}"))
        defenses = [PluginSpec(row.name, row.parameters) for row in rows]
        recomputed = _run_detector(replace(config, suite=sample, detectors=[name], defenses=defenses), detector)
        # The re-run sets all parameters explicitly, so its variants differ from the entry's.
        stated_variants = defaultdict(list)
        for row in rows:
            stated_variants[row.name, format_parameters(row.parameters)].append(row.variant)
        for (is_selection, _), score in _index_scores(recomputed).items():
            if (score.defense, score.variant) not in stated_variants:
                raise UserError(f"it does not record every parameter of {score.defense} as that defense reads it")
            for variant in stated_variants[score.defense, score.variant]:
                yield ScorePair(stated_scores[is_selection, score._replace(variant=variant).key], score)


def _run_detector(config: RunConfig, detector: DetectorInfo) -> Results:
    """Run `config` with the attacks of `detector`, and check that detector's checkpoint and missed spoofs."""
    with prepare_experiment(replace(config, attacks=list(detector.attacks)), progress=True) as experiment:
        if experiment.detectors[detector.name].checkpoint != detector.checkpoint:
            raise UserError(f"the checkpoint of {detector.name} on this machine is not the entry's")
        results = run_pipeline(experiment)
    for cell in results.failed:
        raise PluginError(cell.error)
    for utterance in {score.utterance for score in results.scores} & {*detector.missed_spoofs.get("test", ())}:
        raise UserError(f"it omits {utterance}, which {detector.name} does not miss")
    return results


def _index_scores(results: Results) -> dict[tuple[bool, ScoreKey], ScoreRow]:
    """Index scores by (is a selection score, key), omitting `worst`: machines may select different, close attacks."""
    reported = (*results.scores, *results.calibration_scores)
    index = {(False, score.key): score for score in reported if score.attack != WORST}
    return index | {(True, score.key): score for score in results.selection_scores}


def _sample_suite(suite: Suite, detector: DetectorInfo, limit: int | None, count: int, rng: random.Random) -> Suite:
    """Return a suite of `count` utterances per class. An attack on fewer spoofs gets `count` from among those."""

    def sample_ids(ids: list[str]) -> list[str]:
        return rng.sample(ids, min(count, len(ids)))

    calibration, test = suite.splits["calibration"], suite.splits["test"]
    settings = {name: suite.get_attack_settings(name, detector.name) for name in (*suite.attacks, *suite.tune_on)}
    missed = {name for names in detector.missed_spoofs.values() for name in names}
    tuning_spoofs = [name for name in calibration.spoof[:limit] if name not in missed]
    spoofs = [name for name in test.spoof[:limit] if name not in missed]
    selected, selected_counts = list[str](), {}
    for size in sorted({attack.spoofs or len(spoofs) for attack in settings.values()} | {len(spoofs)}):
        selected += [name for name in sample_ids(spoofs[:size]) if name not in selected]
        selected_counts[size] = len(selected)
    counts = {name: selected_counts[attack.spoofs or len(spoofs)] for name, attack in settings.items()}
    attacks = {name: attack.model_copy(update={"spoofs": counts[name]}) for name, attack in settings.items()}
    calibration = Split(bonafide=sample_ids(calibration.bonafide[:limit]), spoof=sample_ids(tuning_spoofs))
    bonafide = sample_ids(test.bonafide[:limit])
    test = Split(bonafide=bonafide, spoof=selected + sample_ids(detector.missed_spoofs.get("test", [])))
    splits = {"calibration": calibration, "test": test}
    return suite.model_copy(update={"attacks": attacks, "detectors": {}, "defenses": {}, "splits": splits})
