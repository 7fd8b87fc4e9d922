"""Finding audio files by suffix."""

import pytest

from dgap_bench.audio.discovery import list_audio_files
from dgap_bench.datasets.importers import import_table
from dgap_bench.utils.errors import UserError


def test_listing_follows_symlinks_and_logs_skipped_files(tmp_path, caplog):
    root = tmp_path / ".corpus"
    for name in ["b.WAV", "a.wav/c.Flac", "a.txt", "._b.wav", ".git/d.wav", "../elsewhere/e.m4a"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "loop").symlink_to(root)
    assert list_audio_files(root) == [root / "a.wav/c.Flac", root / "b.WAV", root / "linked/e.m4a"]
    assert caplog.messages == [
        f"{root}: skipped 2 non-audio or hidden file(s) (hidden: 1, '.txt': 1).",
        f"{root}: skipped 1 hidden subdirectory tree(s).",
    ]
    with pytest.raises(UserError, match="missing: cannot list"):
        list_audio_files(tmp_path / "missing")


@pytest.mark.parametrize(
    ("trial_id", "names"),
    [
        ("a", ["a.webm"]),
        ("a", ["a.wav", "a.mp4"]),
        ("a.mp4", ["a.mp4.wav"]),
        ("a.mp4", ["a.wav"]),
        ("a.au", ["a.au.wav"]),
    ],
)
def test_protocol_id_resolves_with_media_suffixes(cli, tmp_path, trial_id, names):
    (tmp_path / "audio").mkdir()
    for name in [*names, "b.wav"]:
        (tmp_path / "audio" / name).touch()
    table = tmp_path / "key.csv"
    table.write_text(f"file,label\n{trial_id},spoof\nb,bonafide\n")
    assert import_table(table, tmp_path, list_audio_files(tmp_path), None, None)[0].file.name == names[0]
    (tmp_path / "scores.csv").write_text(f"file,score\n{names[0]},-1\nb.wav,1\n")
    result = cli("metrics", str(tmp_path / "scores.csv"), "--protocol", str(table))
    assert result.exit_code == 0, result.stderr
