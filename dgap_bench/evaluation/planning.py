"""Resolving the options of a run into an experiment. Errors in the options are raised here, before any long work."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

from dgap_bench.datasets.sampling import sample_utterances
from dgap_bench.datasets.suite import Suite, load_suite
from dgap_bench.engine.deadline import UNMEASURED_BASE_SECONDS
from dgap_bench.engine.engine import Engine
from dgap_bench.evaluation.config import RunConfig, open_engine
from dgap_bench.evaluation.corpus import SplitAudio, load_splits
from dgap_bench.evaluation.defense_plan import DefensePlan, DefensePlanner, list_all_defenses
from dgap_bench.evaluation.detector_plan import DetectorPlanner, list_available_detectors
from dgap_bench.evaluation.rows import DetectorSetup, Row
from dgap_bench.plugins.file_access import record_file_reads
from dgap_bench.plugins.registry import get_origins, load_plugins
from dgap_bench.results.schema import UNDEFENDED, DetectorInfo
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.hashing import hash_json
from dgap_bench.utils.paths import get_weights_directory
from dgap_bench.utils.timeouts import load_timeout


@dataclass(frozen=True)
class Experiment:
    """Everything that `run_pipeline` needs: the plugins, the audio and an open engine."""

    config: RunConfig
    suite: Suite
    engine: Engine
    splits: dict[str, SplitAudio]
    setups: Sequence[DetectorSetup]
    defenses: Mapping[str, Sequence[DefensePlan]]
    """By detector label."""
    left_out: list[str]
    """The suite's detectors whose weights were not found."""

    @property
    def detectors(self) -> dict[str, DetectorInfo]:
        return {setup.detector.label: setup.detector.info for setup in self.setups}

    @property
    def request_digest(self) -> str:
        """A hash of what the run evaluates, which tells a repeat of it from another run."""
        attacks = {label: sorted(info.attacks) for label, info in self.detectors.items()}
        rows = sorted(row.id for row in self.make_rows(self.setups))
        audio = [split.sha256 for split in self.splits.values()]
        checkpoints = {label: info.checkpoint for label, info in self.detectors.items()}
        retuned = ["retune"] if self.config.retune else []
        return hash_json(self.suite.sha256, self.engine.config.seed, audio, checkpoints, attacks, rows, *retuned)

    def make_rows(self, setups: Sequence[DetectorSetup]) -> list[Row]:
        """Return one row per defense and detector in `setups`."""
        return [Row(setup, plan) for setup in setups for plan in self.defenses[setup.detector.label]]

    def make_baseline_rows(self, setups: Sequence[DetectorSetup]) -> list[Row]:
        """Return an undefended, unattacked row per detector. Its time on the test split is the divisor of `cost`."""
        undefended = DefensePlanner(self.suite).plan(UNDEFENDED)
        return [Row(setup.without_attacks(), undefended) for setup in setups]


@contextmanager
def prepare_experiment(config: RunConfig, progress: bool = False) -> Iterator[Experiment]:
    """Load the plugins and audio that `config` names, and open its engine. `progress` enables the progress bar."""
    with load_timeout.set(config.timeout or UNMEASURED_BASE_SECONDS):
        load_plugins(*config.plugins)
        # A plugin may fill a cache while it is planned, and use it in a task in this process.
        with record_file_reads() if get_origins() else nullcontext(), _plan_experiment(config, progress) as experiment:
            yield experiment


@contextmanager
def _plan_experiment(config: RunConfig, progress: bool) -> Iterator[Experiment]:
    suite = config.suite if isinstance(config.suite, Suite) else load_suite(config.suite)
    weights = get_weights_directory(config.weights).resolve()
    planner = DefensePlanner(suite, config.purifier, weights, config.retune)
    runs_all = config.all_defenses or not config.defenses
    specs = [*(list_all_defenses(suite, config.attacks) if runs_all else ()), *config.defenses]
    validated = [planner.plan(spec) for spec in specs]
    if config.purifier and not any("purifier" in plan.set_by_hand or plan.error for plan in validated):
        raise UserError("--purifier is given, but none of the defenses takes one")
    names = list(map(str, config.detectors)) or list_available_detectors(suite, weights)
    left_out = [] if config.detectors else [name for name in suite.detectors if name not in names]
    suite = sample_utterances(suite, config.data, config.limit)

    seed = suite.seed if config.seed is None else config.seed
    with open_engine(config, seed=seed, channel=suite.channel, progress=progress) as engine:
        variants_tune_on = dict.fromkeys(plan.tuned_on for plan in validated if plan.tuned_on)
        detector_planner = DetectorPlanner(suite, weights)
        detectors = [detector_planner.plan(name, config.attacks, variants_tune_on) for name in dict.fromkeys(names)]
        defenses = {}
        for detector in detectors:
            plans = (planner.plan(spec, detector.label) for spec in specs)
            defenses[detector.label] = list({(plan.name, plan.variant): plan for plan in plans}.values())
        if len(defenses) < len(detectors):
            raise UserError("two of the detectors have the same name; rename one file")
        if config.retune and all(
            replace(planner, retune=False).plan(spec, label).fixed == planner.plan(spec, label).fixed
            for label in defenses
            for spec in specs
        ):
            raise UserError("--retune has no effect: none of the defenses takes its setting from the paper's purifier")
        splits = load_splits(suite, config.limit, config.data, engine.cache.store)
        setups = [DetectorSetup(detector, splits, suite.system_by_utterance) for detector in detectors]
        yield Experiment(config, suite, engine, splits, setups, defenses, left_out)
