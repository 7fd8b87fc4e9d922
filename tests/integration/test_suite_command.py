"""`dgap-bench suite`, and running the suites that it makes."""

import itertools
import shutil

import pytest

from dgap_bench.datasets.locating import locate_audio
from dgap_bench.datasets.suite import load_suite
from dgap_bench.utils.errors import UserError
from dgap_bench.utils.paths import PACKAGE_DATA

CLIPS = {label: sorted((PACKAGE_DATA / "demo" / "test" / label).iterdir())[:8] for label in ("bonafide", "spoof")}
ROWS = [(f"{label[0].upper()}_{index}", f"S{index % 4}", label) for label in CLIPS for index in range(8)]
LAYOUTS = {
    "2019": ("", "{speaker} {id} - {system} {label}"),
    "2021 LA": ("", "{speaker} {id} alaw ita_tx {system} {label} notrim eval"),
    "2021 DF": ("", "{speaker} {id} nocodec asvspoof {system} {label} notrim eval vocoder - - - -"),
    "5": ("", "{speaker} {id} M - - - AC3 {system} {label} -"),
    "In-the-Wild": ("file,speaker,label\n", "{id}.flac,Speaker {speaker},{word}"),
    "spreadsheet": ("\ufeffMy corpus;;\r\n\r\nLabel;Speaker;Path\r\n", "{WORD};{speaker};audio\\{id}.flac\r"),
}


def write_table(directory, header, row):
    lines = []
    for name, speaker, label in ROWS:
        word = {"bonafide": "bona-fide", "spoof": "fake"}[label]
        system = "A01" if label == "spoof" else "-"
        lines.append(
            row.format(
                id=name,
                speaker=speaker,
                label=label,
                word=word,
                WORD=word.upper(),
                system=system,
                digit=int(label == "spoof"),
            )
        )
    (directory / "table.txt").write_bytes((header + "\n".join(lines) + "\n").encode())
    return directory / "table.txt"


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "audio").mkdir()
    for (name, _, _), clip in zip(ROWS, [*CLIPS["bonafide"], *CLIPS["spoof"]], strict=True):
        shutil.copy(clip, tmp_path / "audio" / f"{name}.flac")
    return tmp_path


def check_suite(file):
    suite, speakers = load_suite(file), []
    expected = {name: (speaker, label) for name, speaker, label in ROWS}
    for split in ("calibration", "test"):
        utterances = suite.list_utterances(split)
        names = [path.stem for path in locate_audio(suite, utterances, None)]
        assert [utterance.label for utterance in utterances] == [expected[name][1] for name in names]
        speakers.append({expected[name][0] for name in names})
    assert not speakers[0] & speakers[1]
    assert sum(len(suite.list_utterances(split)) for split in suite.splits) == 16


@pytest.mark.parametrize("layout", LAYOUTS)
def test_suite_from_protocol_layout(cli, corpus, layout):
    result = cli("suite", write_table(corpus, *LAYOUTS[layout]), "--out", corpus / "suites" / "my corpus.toml")
    assert result.exit_code == 0 and "No speaker is in both splits" in result.stdout, result.output
    check_suite(corpus / "suites" / "my corpus.toml")


@pytest.mark.parametrize("path_template", ["{label}/{speaker}", "{speaker}/{label}", "train/{label}/{speaker}/wav"])
def test_suite_from_directory_tree(cli, corpus, path_template):
    for name, speaker, label in ROWS:
        directory = (
            corpus
            / "sorted"
            / path_template.format(label={"bonafide": "Real", "spoof": "FAKE"}[label], speaker=speaker)
        )
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(corpus / "audio" / f"{name}.flac", directory)
    assert cli("suite", corpus / "sorted", "--out", corpus / "own.toml").exit_code == 0
    check_suite(corpus / "own.toml")


def test_ambiguous_speaker_directory_requires_speaker_level(cli, corpus):
    for name, speaker, label in ROWS:
        (directory := corpus / "sorted" / label / speaker / name).mkdir(parents=True)
        shutil.copy(corpus / "audio" / f"{name}.flac", directory)
    assert "--speaker-level 1 for 'S0'" in cli("suite", corpus / "sorted", "--out", corpus / "own.toml").stderr
    cli("suite", corpus / "sorted", "--speaker-level", 1, "--out", corpus / "own.toml")
    check_suite(corpus / "own.toml")


def test_generated_suite_runs_and_channel_changes_scores(cli, run, corpus):
    table, scores = write_table(corpus, "path,label\n", "audio/{id}.flac,{digit}"), []
    assert "--bonafide-label" in cli("suite", table, "--out", corpus / "a.toml").stderr
    for name, channel in (("a.toml", []), ("b.toml", ["--channel", "g711-alaw"])):
        suite_result = cli(
            "suite", table, "--bonafide-label", 0, "--test", 3, "--calibration", 3, "--out", corpus / name, *channel
        )
        assert "the same ones may be in both splits" in suite_result.stdout
        result = run("--suite", corpus / name, "-m", "demo-res", "-d", "none", "-a", "pgd-l2", "--force")
        scores.append(result.scores("none"))
    assert "g711-alaw" in result.stdout and result.info["units_reused"] == 3  # The attacks precede the channel.
    assert len(scores[0]) == 9 and not set(scores[0]) & set(scores[1])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("B_3.flac,Speaker S3,spoof", "line 18: 'B_3.flac' is already on line 5"),
        ("audio/B_3.flac,Speaker S3,spoof", "line 18: 'audio/B_3.flac' is the same file as line 5"),
        ("B_9.flac,Speaker S3,maybe", "line 18: unknown label 'maybe'"),
        ("B_9.flac,Speaker S3,spoof", "line 18: no audio for 'B_9.flac'"),
    ],
)
def test_invalid_protocol_row_reports_line(cli, corpus, row, message):
    table = write_table(corpus, *LAYOUTS["In-the-Wild"])
    table.write_text(table.read_text() + row)
    result = cli("suite", table, "--out", corpus / "own.toml")
    assert result.exit_code == 2 and message in result.stderr


def test_utterance_in_both_splits_is_rejected(cli, run, corpus):
    cli("suite", write_table(corpus, *LAYOUTS["2019"]), "--out", corpus / "own.toml")
    suite, text = load_suite(corpus / "own.toml"), (corpus / "own.toml").read_text()
    calibration_id, test_id = (suite.splits[split].spoof[0] for split in ("calibration", "test"))
    (corpus / "twice.toml").write_text(text.replace(test_id, calibration_id))
    line = text[: text.index(test_id, text.index("[splits.test]"))].count("\n") + 1  # [systems] also lists it.
    assert (
        f"line {line}: the utterance '{calibration_id}' is listed twice" in run("--suite", corpus / "twice.toml").stderr
    )
    shutil.copy(corpus / calibration_id, corpus / test_id)
    assert "is the same audio as" in run("--suite", corpus / "own.toml", "--data", corpus, "-m", "demo-res").stderr


def write_partitioned_corpus(root, partitions, path_template, header="", row_template=""):
    """Write 4 empty files per class and partition. Return the source for `suite`, and each file's partition."""
    file_partitions, rows = {}, []
    for number, (partition, label, index) in enumerate(itertools.product(partitions, CLIPS, range(4))):
        fields = {"partition": partition, "label": label, "speaker": f"S{partition}{index}", "index": index}
        fields |= {"id": f"LA_{partition[0].upper()}_{number:07}", "number": number}
        path = root / path_template.format_map(fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        file_partitions[path] = partition
        rows.append(row_template.format_map(fields))
    (root / "table.txt").write_text(header + "\n".join(rows))
    return root / "table.txt" if row_template else root, file_partitions


@pytest.mark.parametrize(
    "layout",
    [
        ("{partition}/{label}/{index}.wav",),
        ("{label}/{partition}_set/{speaker}/{index}.wav",),
        ("{label}/{id}.flac",),
        ("test/{id}.flac", "", "{speaker} {id} - - {label}"),
        ("{number}.wav", "file,Split,label\n", "{number}.wav,{partition},{label}"),
        ("{partition}/{label}/{index}.wav", "file,label\n", "D:\\corpus\\{partition}\\{label}\\{index}.wav,{label}"),
    ],
)
@pytest.mark.parametrize("partitions", [("train", "dev", "eval"), ("train", "eval"), ("train", "dev"), ("dev", "eval")])
def test_suite_keeps_partitions_disjoint(cli, tmp_path, layout, partitions):
    source, file_partitions = write_partitioned_corpus(tmp_path, partitions, *layout)
    result = cli("suite", source, "--out", tmp_path / "own.toml")
    assert result.exit_code == 0, result.output
    suite = load_suite(tmp_path / "own.toml")
    for split, expected in zip(("calibration", "test"), partitions[-2:], strict=True):
        files = locate_audio(suite, suite.list_utterances(split), None)
        assert [file_partitions[file] for file in files] == [expected] * 8


@pytest.mark.parametrize(
    ("row", "message"),
    [("é.wav,test,spoof", "line 18: is not UTF-8"), ("extra.wav,tset,spoof", "line 18: unknown partition 'tset'")],
)
def test_invalid_table_row_reports_line(cli, tmp_path, row, message):
    layout = ("{number}.wav", "file,split,label\n", "{number}.wav,{partition},{label}")
    table, _ = write_partitioned_corpus(tmp_path, ("train", "test"), *layout)
    (tmp_path / "extra.wav").touch()
    table.write_text(f"{table.read_text()}\n{row}", encoding="cp1252")
    assert message in cli("suite", table, "--out", tmp_path / "own.toml").stderr


def test_suite_file_accepts_backslash_separators(cli, corpus):
    file = corpus / "suites/nested/own.toml"
    cli("suite", write_table(corpus, *LAYOUTS["2019"]), "--out", file)
    text = file.read_text()
    file.write_text(text.replace("/", "\\\\"))
    check_suite(file)
    for pattern, message in {
        r"'..\{id}'": "inside the data directory",
        r"'C:\audio\{id}'": "inside the data directory",
        r'"audio\test/{id}"': "a backslash starts an escape",
        r'"audio\{id}"': "a backslash starts an escape",
    }.items():
        file.write_text(text.replace('"{id}"', pattern))
        with pytest.raises(UserError, match=message):
            load_suite(file)
