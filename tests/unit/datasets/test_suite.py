"""Suite hashes. Leaderboard entries record them, so they must not change."""

import pytest

from dgap_bench.datasets.suite import BUILT_IN_SUITES, load_suite

BUILT_IN_HASHES = {
    "demo": "15f0cced7616635456bf97c906c1a5d6a229574cd88bfbfb13a3858893d963d8",
    "la19-mini": "9585bc5ac45f2926694c577f9762f1cbdafc926a4ed81a364b250379c3f87e67",
    "la19": "777c2436c1bfc0d8ff028ca9fc0a0c2f7c71628d284ca7207141982f5dc5da3b",
    "paper": "3faaf215a73134e3280312730d7c6f3efe45ee2dbe9232b9d00b5ced67aa82ff",
}
GENERATED_HASHES = {
    "": "298d7f323a38a4659e7246b59ae40be2d9d52c9bd08c2339d04269bc02d45ba7",
    "--calibration 9 --test 20 --seed 1": "1f5017d6ade685c7f72cc0a2966f85ae1a1dc7e0b070ec83b490098a33c3c079",
    "--no-speakers --channel opus": "81afe447c080b6995dd07e66829e74578549bcacc0c702538c5c337919e76d34",
}


def test_built_in_suite_hashes_are_pinned():
    assert {name: load_suite(name).sha256 for name in BUILT_IN_SUITES} == BUILT_IN_HASHES


@pytest.mark.parametrize("options", GENERATED_HASHES)
def test_generated_suite_hash_is_pinned(cli, tmp_path, options):
    """The hash covers the utterances of each split, and their order."""
    (tmp_path / "audio").mkdir()
    rows = []
    for index in range(200):
        (tmp_path / "audio" / f"U{index}.wav").touch()
        system_and_label = f"A0{index % 4} spoof" if index % 3 else "- bonafide"
        rows.append(f"S{index**2 % 23} U{index} - {system_and_label}\n")
    (tmp_path / "protocol.txt").write_text("".join(rows))
    result = cli("suite", tmp_path / "protocol.txt", "--out", tmp_path / "own.toml", *options.split())
    assert result.exit_code == 0, result.output
    assert load_suite(tmp_path / "own.toml").sha256 == GENERATED_HASHES[options]
