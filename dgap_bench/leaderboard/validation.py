"""Validation of leaderboard entries. Each check raises a `UserError` that names the cause."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from dgap_bench.datasets.sampling import compute_sampling_key
from dgap_bench.datasets.suite import BUILT_IN_SUITES, EVALUATED_SPLITS, LABELS, SplitName, Suite, load_suite
from dgap_bench.leaderboard.entries import ENTRY_FILE, SUITES_DIRECTORY, Entry, VerifiedEntry
from dgap_bench.metrics.eer import compute_eer
from dgap_bench.metrics.objective import combine_eers
from dgap_bench.results.directory import CALIBRATION_SCORES_FILE, SCORES_FILE, SELECTION_SCORES_FILE, read_scores
from dgap_bench.results.results import Cell, Results, get_scores
from dgap_bench.results.schema import CLEAN, WORST, AttackInfo, DetectorInfo, RowId, RunInfo, ScoreRow, format_variant
from dgap_bench.results.worst_case import select_worst_case
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_file, hash_json

MAX_FILE_BYTES = 200 * 2**20


def verify_entry(directory: Path) -> VerifiedEntry:
    """Read and check the untrusted entry in `directory`, without running any of its code."""
    files = [directory / name for name in (ENTRY_FILE, SCORES_FILE, CALIBRATION_SCORES_FILE)]
    if os.path.lexists(directory / SELECTION_SCORES_FILE):
        files.append(directory / SELECTION_SCORES_FILE)
    for file in files:
        if file.parent.is_symlink() or file.is_symlink() or not file.is_file():
            raise UserError(f"{file} is missing, or is a symbolic link")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{file} is larger than {MAX_FILE_BYTES // 2**20} MB")
    entry = Entry.read(directory / ENTRY_FILE)
    if entry.name != directory.name:
        raise UserError(f"its name, {entry.name}, is not the name of its directory")
    results = read_scores(entry.run, directory)
    suite = load_entry_suite(results, directory.parent)
    check_run(results, suite)
    _check_metrics(results, entry.figures)
    return VerifiedEntry(entry, results, suite, hash_json([hash_file(file) for file in files]))


def check_run(results: Results, suite: Suite) -> None:
    """Check that `results` are a complete and consistent run of `suite`, with no setting changed."""
    info = results.info
    for name, detector in info.detectors.items():
        _check_detector(name, detector, suite)
        _check_worst_case_attacks(detector, suite)
    _check_suite_and_seed(info, suite)
    _check_rows(info)
    _check_utterances(results.scores, "test", info, suite)
    _check_utterances(results.calibration_scores, "calibration", info, suite)
    _check_utterances(results.selection_scores, "selection", info, suite)
    _check_worst_case_scores(results)
    _check_tuning(results, suite)
    _check_audio_hashes(info, suite)


def load_entry_suite(results: Results, leaderboard: Path) -> Suite:
    """Load the suite that `results` name, from the built-in ones or else from the directory `leaderboard`."""
    name = results.info.suite.name
    path = BUILT_IN_SUITES.get(name, leaderboard / SUITES_DIRECTORY / f"{name}.toml")
    if not path.is_file():
        raise UserError(f"its suite, {name}, is not built in ({', '.join(BUILT_IN_SUITES)}); put its file at {path}")
    suite = load_suite(path)
    return _fill_drawn_splits(suite, results) if suite.draw else suite


def _fill_drawn_splits(suite: Suite, results: Results) -> Suite:
    """Return `suite` with the utterances of `results`. Only a re-run has the protocols to check them against."""
    info, splits = results.info, {}
    for name, scores in zip(EVALUATED_SPLITS, (results.calibration_scores, results.scores), strict=True):
        ids_by_label = {label: {score.utterance for score in scores if score.label == label} for label in LABELS}
        ids_by_label["spoof"].update(*(detector.missed_spoofs.get(name, ()) for detector in info.detectors.values()))
        size = suite.draw[name].get_size(info.limit) if name in suite.draw else None
        for label, ids in ids_by_label.items():
            if size not in (None, len(ids)):
                raise UserError(f"it has {len(ids)} {label} {name} utterances, and the suite draws {size}")
        sort_key = partial(compute_sampling_key, suite.seed)
        splits[name] = {label: sorted(ids, key=sort_key) for label, ids in ids_by_label.items()}
    return suite.with_changes(splits=splits | suite.model_dump(include={"splits"})["splits"])


def _check_metrics(results: Results, stated_cells: Sequence[Cell]) -> None:
    cells_by_key = {(RowId(cell.detector, cell.defense, cell.variant), cell.attack): cell for cell in stated_cells}
    if len(cells_by_key) != len(stated_cells) or cells_by_key.keys() != results.cells.keys():
        raise UserError("its field 'figures' does not list each cell of its run once")
    for key, cell in results.cells.items():
        for metric, actual in cell:
            stated = getattr(cells_by_key[key], metric)
            is_close = isinstance(actual, float) and stated is not None and math.isclose(actual, stated, abs_tol=1e-6)
            if not (is_close or actual == stated):
                raise UserError(f"it states {metric} = {stated} for {_format_cell(*key)}, but its scores give {actual}")


def _check_suite_and_seed(info: RunInfo, suite: Suite) -> None:
    if info.seed != suite.seed:
        raise UserError(f"it used the seed {info.seed}, and the suite's is {suite.seed}")
    if any(getattr(suite, key) != value for key, value in info.suite if key != "description"):
        raise UserError(f"it was run on a suite file that differs from {suite.name} version {suite.version}")


def _check_audio_hashes(info: RunInfo, suite: Suite) -> None:
    for name, split in suite.splits.items():
        has_hash = info.limit is None and name != "train" and split.audio_sha256
        if has_hash and split.audio_sha256 != info.audio_sha256.get(name):
            raise UserError(f"its {name} audio differs from the suite's")


def _check_detector(name: str, detector: DetectorInfo, suite: Suite) -> None:
    if name not in suite.detectors or detector.name != name or detector.parameters:
        raise UserError(f"its detector {name} is not one of the suite's: {', '.join(suite.detectors)}")
    expected = suite.detectors[name].checkpoint
    if expected and detector.checkpoint != expected:
        raise UserError(f"it used another checkpoint of {name}: {detector.checkpoint}, and the suite's is {expected}")
    if list(detector.tuned_on) != suite.tune_on:
        raise UserError(f"it was not tuned on the suite's attacks: {', '.join(suite.tune_on)}")
    for label, attack in [*detector.attacks.items(), *detector.tuned_on.items(), *detector.variants_tuned_on.items()]:
        _check_attack(label, attack, name, suite)
    if detector.missed_spoofs and not suite.drop_missed_spoofs:
        raise UserError(f"it lists missed_spoofs for {name}, and the suite does not drop them")


def _check_attack(label: str, attack: AttackInfo, detector: str, suite: Suite) -> None:
    if attack.name in suite.attacks:
        settings = suite.get_attack_settings(attack.name, detector)
        stated = attack.parameters | attack.model_dump(include={"spoofs", "bonafide", "without", "adaptive"})
        for key, value in settings:
            if stated.get(key) != value:
                raise UserError(f"its attack {attack.name} has {key}={stated.get(key)}, and the suite's has {value}")
        if attack.submissions != attack.parameters.get("submissions", 1):
            raise UserError(f"its attack {attack.name} states two different values of submissions")
        if attack.eps != settings.parameters.get("eps", attack.eps):
            raise UserError(f"its attack {attack.name} has a budget of {attack.eps}, which is not the suite's")
    if label != attack.name or label not in (*suite.attacks, *suite.tune_on):
        raise UserError(f"its attack {label} is not one of the suite's: {', '.join(suite.attacks)}")


def _check_worst_case_attacks(detector: DetectorInfo, suite: Suite) -> None:
    members = [detector.attacks[label] for label in detector.worst if label in detector.attacks]
    expected = [label for label, attack in detector.attacks.items() if any(map(attack.is_within, members))]
    if detector.worst and suite.worst == []:
        raise UserError("it has a worst case, and the suite has none")
    required = set(suite.ranking_attacks).intersection(detector.attacks)
    if detector.worst != expected or (members and not required.issubset(expected)):
        raise UserError(f"its worst case on {detector.name} is not over all of its attacks in that budget")


def _check_rows(info: RunInfo) -> None:
    if not info.rows or len({row.id for row in info.rows}) < len(info.rows):
        raise UserError("its run must have rows, and each only once")
    for row in info.rows:
        if row.detector not in info.detectors:
            raise UserError(f"its run does not describe the detector {row.detector}")
        for attack, error in row.errors.items():
            raise UserError(f"{_format_cell(row.id, attack)} failed: {error}")
        tuned_on = row.tuning.attack if row.tuning else None
        if tuned_on and tuned_on not in info.detectors[row.detector].variants_tuned_on:
            raise UserError(f"its run does not describe the attack {tuned_on}")
        overrides_apply = row.set_by_hand.items() <= row.parameters.items()
        if row.variant != format_variant(row.set_by_hand, tuned_on) or not overrides_apply:
            raise UserError(f"the variant of {row.name} does not match the parameters that it was run with")


def _check_worst_case_scores(results: Results) -> None:
    stated = {score.key: score for score in results.scores if score.attack == WORST}
    for score in select_worst_case(results.scores, results.selection_scores):
        if stated[score.key] != score:
            raise UserError(f"its worst case of {score.utterance} is not the score of the attack that its draws select")


def _check_tuning(results: Results, suite: Suite) -> None:
    for row in results.info.rows:
        if row.tuning:
            attacks = [CLEAN, *([row.tuning.attack] if row.tuning.attack else suite.tune_on)]
            classes = (map(get_scores, results.get_calibration_classes(row.id, attack)) for attack in attacks)
            clean_eer, *attacked_eers = (compute_eer(*scores).eer for scores in classes)
            stated, actual = row.tuning.measured_y, combine_eers(clean_eer, attacked_eers)
            if not math.isclose(actual, stated, abs_tol=1e-6):
                raise UserError(f"it states a tuned y of {stated} for {row.name}, but its scores give {actual}")


def _check_utterances(
    scores: Iterable[ScoreRow], kind: Literal["calibration", "test", "selection"], info: RunInfo, suite: Suite
) -> None:
    """Check that `scores` cover exactly the expected cells, each with the suite's utterances in the suite's order."""
    actual_cells = defaultdict(list)
    for score in scores:
        actual_cells[score.cell_key].append((score.utterance, score.label))
    split: SplitName = "calibration" if kind == "calibration" else "test"
    utterances = suite.list_utterances(split, info.limit)
    for row in info.rows:
        detector = info.detectors[row.detector]
        missed, labels = detector.missed_spoofs.get(split, ()), detector.list_attacks(row.name)
        clean = [clip for clip in utterances if clip.id not in missed or clip.label != "spoof"]
        spoofs = [clip for clip in clean if clip.label == "spoof"]
        attacked = {label: spoofs[: detector.attacks[label].spoofs] for label in labels if label != WORST}
        worst = min((attacked[label] for label in detector.worst), key=len) if WORST in labels else []
        if kind == "selection":
            expected_cells = dict.fromkeys((CLEAN, *detector.worst), worst)
        elif kind == "test":
            expected_cells = {CLEAN: clean, **attacked, WORST: worst}
        elif row.tuning and (label := row.tuning.attack):
            expected_cells = {CLEAN: clean, label: spoofs[: detector.variants_tuned_on[label].spoofs]}
        else:
            expected_cells = {CLEAN: clean, **dict.fromkeys(detector.tuned_on if row.tuning else (), spoofs)}
        for attack, clips in expected_cells.items():
            actual, expected = actual_cells.pop((row.id, attack), []), [(clip.id, clip.label) for clip in clips]
            _check_cell_utterances(actual, expected, f"{kind} scores of {_format_cell(row.id, attack)}")
    for key in actual_cells:
        raise UserError(f"it has extra {kind} scores, for {_format_cell(*key)}, which is not in its run")


def _check_cell_utterances(actual: Sequence[tuple[str, str]], expected: Sequence[tuple[str, str]], cell: str) -> None:
    """Compare two sequences of (utterance, label). `cell` describes them in an error message."""
    counts = Counter(actual)
    for (utterance, _), count in counts.items():
        if count > 1:
            raise UserError(f"the utterance {utterance} is repeated in the {cell}")
    for utterance, label in sorted(counts.keys() - set(expected)):
        raise UserError(f"the {cell} have an extra utterance: the suite has no {label} {utterance} there")
    if missing := [utterance for utterance, label in expected if (utterance, label) not in counts]:
        summary = f"{len(missing)} of {len(expected)} utterances are missing from the {cell}, such as {missing[0]}"
        raise UserError(f"{summary}; a run with --limit must say so")
    if list(actual) != list(expected):  # subsets of the first n, and paired comparisons, depend on the order
        raise UserError(f"the {cell} are not in the suite's order")


def _format_cell(row: RowId, attack: str) -> str:
    return f"{row.defense}{':' if row.variant else ''}{row.variant} on {row.detector} ({attack})"
