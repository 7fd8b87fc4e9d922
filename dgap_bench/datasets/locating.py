"""Resolving a suite's utterances to local files."""

from pathlib import Path

from dgap_bench.datasets.paths import join_path
from dgap_bench.datasets.suite import Suite, Utterance
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.paths import PACKAGE_DATA, get_data_directory


def _has_bundled_audio(suite: Suite) -> bool:
    return suite.data is not None and Path(suite.data).is_relative_to(PACKAGE_DATA.resolve())


def find_corpus_root(suite: Suite, data: str | Path | None) -> Path:
    """Return the directory that the paths of `suite` start at. `data` overrides `suite.data` unless it is bundled."""
    root = Path(suite.data) if suite.data and (_has_bundled_audio(suite) or not data) else get_data_directory(data)
    corpus_directory = join_path(root, suite.corpus_folder)
    return corpus_directory if corpus_directory.is_dir() else root


def locate_audio(suite: Suite, utterances: list[Utterance], data: str | Path | None) -> list[Path]:
    """Return the absolute path of each of `utterances` in the corpus of `suite` at `data`. Raise if one is missing."""
    root = find_corpus_root(suite, data)
    paths = [join_path(root, utterance.path) for utterance in utterances]
    if missing := [path for path in paths if not path.is_file()]:
        advice = "" if _has_bundled_audio(suite) else "; point --data to the corpus"
        summary = f"{len(paths) - len(missing)} of the {len(paths)} files that suite {suite.name} needs were found"
        raise UserError(f"{missing[0]} is missing ({summary}){advice}")
    return [path.resolve() for path in paths]
