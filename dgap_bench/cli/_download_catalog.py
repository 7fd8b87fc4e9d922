"""The downloads that `fetch` offers, with their URLs, target paths and checks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dgap_bench.datasets.downloads import Extract, Verify, extract_archive, verify_md5
from dgap_bench.datasets.locating import find_corpus_root
from dgap_bench.datasets.paper import load_paper
from dgap_bench.datasets.suite import load_suite
from dgap_bench.detectors.base import Checkpoint
from dgap_bench.detectors.official import OFFICIAL_DETECTORS, load_network
from dgap_bench.diffusion.networks.adm import check_checkpoint
from dgap_bench.utils.errors import UserError, make_unknown_name_error
from dgap_bench.utils.paths import get_weights_directory

PURIFIER_FILE_ID = "1ojRdPaEAO1_A7zuMin-8-ATbbwS6RZnj"
PURIFIER_URL = f"https://drive.usercontent.google.com/download?id={PURIFIER_FILE_ID}&export=download&confirm=t"
PURIFIER_LICENCE = "its authors' terms; it is fine-tuned from OpenAI's guided-diffusion"
# The path, size and MD5 of LA.zip are those in public download scripts. They have not been checked by a download.
CORPUS_URL = "https://datashare.ed.ac.uk/server/api/core/bitstreams/a9f87c35-f055-4015-80e2-2fdff0d46269/content"
CORPUS_SIZE = 7_640_952_520
CORPUS_MD5 = "30c98f11d8b2bc21f2c257bfd78bb5c5"
PROTOCOLS = "ASVspoof2019_LA_cm_protocols"


class Download(NamedTuple):
    """The arguments of `download_file` for one file. `size` and `licence` are shown to the user."""

    file_name: str
    url: str
    size: str
    licence: str
    target: Path
    verify: Verify
    extract: Extract | None = None
    verify_custom: Verify | None = None
    """Accepts a user's own checkpoint of the same architecture at `target`."""

    def check_target(self) -> tuple[bool, str]:
        """Return whether to download, and a message about the existing `target`, which is empty if there is none."""
        message = f"{self.target} already exists, and is kept."
        if self.target.is_dir() and any(self.target.iterdir()):
            return False, message
        if not self.target.is_file():
            return True, ""
        if not (error := _get_verification_error(self.verify, self.target)):
            return False, message
        if self.verify_custom and not _get_verification_error(self.verify_custom, self.target):
            return False, f"{message} It loads, but is not the official checkpoint; move it to fetch that one."
        return True, f"{self.target} fails its check, and will be replaced: {error}."


def _get_verification_error(verify: Verify, file: Path) -> str:
    try:
        verify(file)
    except UserError as error:
        return str(error)
    return ""


def select_downloads(names: Sequence[str], data: Path | None, weights: Path | None) -> dict[str, Download]:
    """Return the downloads for `names`, or all if it is empty. `data` and `weights` override the target directories."""
    weights_directory, root = get_weights_directory(weights), find_corpus_root(load_suite("la19"), data)
    downloads = {}
    for name, detector in OFFICIAL_DETECTORS.items():
        target, verify = weights_directory / detector.file_name, partial(_verify_git_blob, detector.git_blob)
        download = Download(detector.file_name, detector.url, "under 2 MB", detector.licence, target, verify)
        downloads[name] = download._replace(verify_custom=partial(load_network, name))
    target = weights_directory / load_paper().purifier
    downloads["purifier"] = Download(target.name, PURIFIER_URL, "2.2 GB", PURIFIER_LICENCE, target, check_checkpoint)
    target = root if (root / PROTOCOLS).is_dir() or root.name == "LA" else root / "LA"
    size = "7.6 GB, and as much again to extract"
    verify = partial(verify_md5, expected_size=CORPUS_SIZE, expected_md5=CORPUS_MD5)
    downloads["la19"] = Download("LA.zip", CORPUS_URL, size, "ODC-By 1.0", target, verify, _extract_corpus)
    groups = {"detectors": list(OFFICIAL_DETECTORS)} | {name: [name] for name in downloads}
    if unknown_names := [name for name in names if name not in groups]:
        raise make_unknown_name_error("download", unknown_names[0], groups)
    return {member: downloads[member] for name in names or downloads for member in groups[name]}


def _verify_git_blob(expected_blob: str, file: Path) -> None:
    if (actual_blob := Checkpoint.from_file(file).git_blob) != expected_blob:
        raise UserError(f"its git blob id is {actual_blob}, not {expected_blob}")


def _extract_corpus(archive: Path, output_directory: Path) -> Path:
    if not ((corpus_directory := extract_archive(archive, "LA", output_directory)) / PROTOCOLS).is_dir():
        raise UserError(f"it has no LA/{PROTOCOLS}")
    return corpus_directory
