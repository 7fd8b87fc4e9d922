"""A suite: the versioned file that fixes an experiment's utterances, seed, detectors and attacks."""

import itertools
import re
import tomllib
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePath, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from dgap_bench.datasets.paths import join_path
from dgap_bench.utils import errors
from dgap_bench.utils.errors import UserError, format_validation_error, make_unknown_name_error
from dgap_bench.utils.hashing import hash_json
from dgap_bench.utils.paths import PACKAGE_DATA
from dgap_bench.utils.schemas import Name, Record, make_version_validator

BUILT_IN_SUITES = {path.stem: path for path in sorted((PACKAGE_DATA / "suites").glob("*.toml"))}

Label = Literal["bonafide", "spoof"]
LABELS: tuple[Label, ...] = ("bonafide", "spoof")
SplitName = Literal["train", "calibration", "test"]
EVALUATED_SPLITS: tuple[SplitName, ...] = ("calibration", "test")


_BACKSLASH_ADVICE = "in double quotes, a backslash starts an escape; write paths with / or in single quotes"


def _reject_control_characters(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError(f"it contains a control character: {_BACKSLASH_ADVICE}")
    return text


def _check_relative_path(text: str) -> str:
    path = PureWindowsPath(_reject_control_characters(text))  # Both / and \ are separators.
    if path.root or PurePath(text).drive or ".." in path.parts:
        raise ValueError("it must be a relative path inside the data directory")
    return text


# A leading =, +, - or @ would be a formula when scores.csv is opened in a spreadsheet.
UtteranceId = Annotated[str, Field(pattern=r"^[^=+\-@\s][^\x00-\x1f]*$"), AfterValidator(_check_relative_path)]


class DuplicateUtteranceError(ValueError):
    """A suite lists `utterance` more than once."""

    def __init__(self, utterance: str, message: str) -> None:
        super().__init__(message)
        self.utterance = utterance


@dataclass(frozen=True)
class Utterance:
    """One audio file of a suite."""

    id: str
    label: Label
    path: str
    """Relative to the suite's data directory."""


class Split(Record):
    """The utterance ids of one split, by class."""

    bonafide: list[UtteranceId]
    spoof: list[UtteranceId]
    audio_sha256: str | None = None
    """As in `run.json`. If set, leaderboard entries must have used exactly this audio."""

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        if not (self.bonafide and self.spoof):
            raise ValueError("a split needs both bonafide and spoof utterances")
        return self


class Draw(Record):
    """A split that is drawn from a protocol."""

    protocol: Annotated[str, AfterValidator(_check_relative_path)]
    size: PositiveInt | None = None
    """Utterances per class."""
    without_speakers: list[str] = []

    def get_size(self, limit: int | None) -> int | None:
        """Return the smaller of `size` and `limit`, or None if neither is set."""
        return min(filter(None, (self.size, limit)), default=None)


class _PluginSettings(Record, extra="allow"):
    @property
    def parameters(self) -> dict[str, Any]:
        """The keys that are not declared fields, which are passed to the plugin."""
        return dict(self.model_extra or {})


class AttackSettings(_PluginSettings):
    """How a suite runs one attack. `spoofs` and `bonafide` are numbers of utterances to attack."""

    adaptive: bool = False
    spoofs: PositiveInt | None = None
    bonafide: PositiveInt | None = None
    without: list[Name] = []
    """Detectors and defenses that the attack is not run on."""


SuiteGrid = dict[str, Annotated[list[Any], Field(min_length=1)]]


class AdaptiveVariant(Record):
    """A second row for a defense, whose setting is chosen under an adaptive attack."""

    tuned_on: Name
    grid: SuiteGrid = {}


class DefenseSettings(_PluginSettings):
    """How a suite tunes one defense. `grid` maps a parameter to its candidate values."""

    grid: SuiteGrid = {}
    variant: AdaptiveVariant | None = None


class DetectorSettings(Record):
    """A suite's settings for one detector. `attacks` overrides the suite's attack settings."""

    checkpoint: str | None = None
    """The git blob id of the checkpoint that leaderboard entries must use."""
    rerun_tolerance: PositiveFloat = 1.0
    """The maximum difference in an attacked score between machines."""
    attacks: dict[Name, AttackSettings] = {}


class Suite(Record):
    """The contents of a suite file. `sha256` hashes the field names, so renaming one invalidates stored entries."""

    format_version: Annotated[int, make_version_validator(1)]
    name: Name
    version: PositiveInt
    description: str
    seed: int
    data: Annotated[str, AfterValidator(_reject_control_characters)] | None = None
    """The suite's own data directory, relative to its file."""
    corpus_folder: str = "."
    """The name of the corpus's directory: `--data` may point to it or to its parent."""
    paths: dict[str, Annotated[str, Field(pattern=r"\{id\}"), AfterValidator(_check_relative_path)]]
    """Id prefix → path template with {id}, {label} and {split}. The first matching prefix applies."""
    channel: Literal["g711-ulaw", "g711-alaw", "opus", "mp3"] | None = None
    """The codec that is applied to all audio after the attack and before the defense."""
    tune_on: list[Name]
    attacks: dict[Name, AttackSettings]
    detectors: dict[Name, DetectorSettings]
    defenses: dict[Name, DefenseSettings] = {}
    worst: list[Name] | None = None
    """The attacks that the ranking needs. The first sets the budget. By default they are the adaptive ones."""
    without: list[Name] = []
    """Defenses that run only when they are named."""
    purifier: str | None = None
    drop_missed_spoofs: bool = False
    """Exclude the spoofs that a detector misclassifies without an attack."""
    systems: dict[str, list[str]] = {}
    """Spoofing system → utterance ids."""
    draw: dict[SplitName, Draw] = {}
    splits: dict[SplitName, Split] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if missing := set(EVALUATED_SPLITS) - {*self.splits, *self.draw}:
            raise ValueError(f"it has no {' or '.join(sorted(missing))} split")
        locations = defaultdict(list)
        for (split_name, split), label in itertools.product(self.splits.items(), LABELS):
            for name in getattr(split, label):
                locations[name].append(f"{split_name} {label}")
        for name, occurrences in locations.items():
            if len(occurrences) > 1:
                message = f"the utterance {name!r} is listed twice (as {' and '.join(occurrences)})"
                raise DuplicateUtteranceError(name, message)
            if not name.startswith(tuple(self.paths)):
                raise ValueError(f"no entry of paths matches the utterance {name!r}")
        if not self.tune_on:
            raise ValueError("tune_on names no attack")
        if unknown_attacks := [name for name in self.worst or () if name not in self.attacks]:
            raise ValueError(f"worst names {unknown_attacks[0]}, which is not one of its attacks")
        return self

    @property
    def sha256(self) -> str:
        """The hash of all fields that affect results. Sampling the splits in `draw` does not change it."""
        listed_splits = {name: split for name, split in self.splits.items() if name not in self.draw}
        unsampled = self.model_copy(update={"splits": listed_splits, "systems": {}}) if self.draw else self
        return hash_json(unsampled.model_dump(mode="json", exclude={"data", "description"}, exclude_defaults=True))

    @property
    def ranking_attacks(self) -> list[str]:
        """The names of the attacks that the ranking needs: `worst`, or by default the adaptive attacks."""
        return [name for name, attack in self.attacks.items() if attack.adaptive] if self.worst is None else self.worst

    @property
    def system_by_utterance(self) -> dict[str, str]:
        """Utterance id → spoofing system."""
        return {utterance: system for system, utterances in self.systems.items() for utterance in utterances}

    def with_changes(self, **fields: Any) -> Suite:
        """Return a validated copy in which `fields` are replaced."""
        with errors.convert_validation_error(f"suite {self.name}"):
            return Suite.model_validate(self.model_dump(exclude_unset=True) | fields)

    def list_utterances(self, split: SplitName, limit: int | None = None) -> list[Utterance]:
        """Return the first `limit` bonafide utterances of `split`, then its first `limit` spoofs."""
        utterances = []
        for label in LABELS:
            for name in getattr(self.splits[split], label)[:limit]:
                template = next(template for prefix, template in self.paths.items() if name.startswith(prefix))
                path = template.replace("{split}", split).replace("{label}", label).replace("{id}", name)
                utterances.append(Utterance(name, label, path))
        return utterances

    def restrict_to_calibration(self) -> Suite:
        """Return a copy in which every split is the calibration split."""
        paths = {prefix: template.replace("{split}", "calibration") for prefix, template in self.paths.items()}
        splits = dict.fromkeys(self.splits, self.splits["calibration"])
        return self.model_copy(update={"paths": paths, "splits": splits})

    def get_attack_settings(self, attack: str, detector: str) -> AttackSettings:
        """Return the suite's settings for `attack`, overridden by those for `detector`."""
        layers = (self.attacks, self.detectors.get(detector, DetectorSettings()).attacks)
        settings = [layer[attack].model_dump(exclude_unset=True) for layer in layers if attack in layer]
        return AttackSettings(**{key: value for fields in settings for key, value in fields.items()})


def find_suite_file(name: str | Path) -> Path:
    """Return the file for `name`, which is the name of a built-in suite or a path."""
    path = BUILT_IN_SUITES.get(str(name), Path(name))
    if not path.is_file():
        raise make_unknown_name_error("suite", str(name), [*BUILT_IN_SUITES, "the path of a suite file"])
    return path


def load_suite(name: str | Path) -> Suite:
    """Load and validate the built-in suite or suite file `name`, and make its `data` absolute."""
    path = find_suite_file(name)
    try:
        text = path.read_text("utf-8-sig")
        suite = Suite.model_validate(tomllib.loads(text))
    except ValidationError as error:
        raise UserError(f"{path}{_format_error_line(error, text)}: {format_validation_error(error)}") from error
    except tomllib.TOMLDecodeError as error:
        advice = f"; {_BACKSLASH_ADVICE}" if "\\" in error.doc.split("\n")[error.lineno - 1] else ""
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}{advice}") from error
    except ValueError as error:
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}") from error
    return suite.model_copy(update={"data": str(join_path(path.parent, suite.data).resolve())}) if suite.data else suite


def _format_error_line(error: ValidationError, text: str) -> str:
    """Return ", line N" for the last occurrence of the invalid utterance or key, or "". tomllib keeps no positions."""
    details = error.errors()[0]
    if isinstance(cause := details.get("ctx", {}).get("error"), DuplicateUtteranceError):
        pattern = f"[\"']{re.escape(cause.utterance)}[\"']"
        text = re.sub(r"(?ms)^\[systems\].*?(?=^\[|\Z)", lambda table: "\n" * table[0].count("\n"), text)
    elif details["type"] == "extra_forbidden":
        pattern = rf"(?m)^\s*{re.escape(str(details['loc'][-1]))}\s*="
    else:
        return ""
    lines = [text.count("\n", 0, match.end()) + 1 for match in re.finditer(pattern, text)]
    return f", line {lines[-1]}" if lines else ""
