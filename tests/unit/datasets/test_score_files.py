"""Reading score files and protocols, through `dgap-bench metrics`."""

import json
import subprocess
import sys

import pytest

from dgap_bench.datasets.formats.protocols import read_protocol
from dgap_bench.metrics.dcf import compute_cllr

BONAFIDE, SPOOF = [2.5, 1.25, -0.5, 3.0], [-2.0, 0.75, -1.5, -4.0]
ROWS = [(f"U{index}", "bonafide" if index < 4 else "spoof", score) for index, score in enumerate(BONAFIDE + SPOOF)]
KALDI = {"bonafide": "target", "spoof": "nontarget"}
RUN_HEADER = "detector,defense,variant,attack,utterance,label,score,gap,flagged\n"


def format_rows(template, rows=ROWS):
    return "".join(
        template.format(
            id=name, label=label, score=score, digit=int(label == "spoof"), number=name[1:], kaldi=KALDI[label]
        )
        + "\n"
        for name, label, score in rows
    )


ASVSPOOF = format_rows("{id} - {label} {score}")
CSV = "file,label,score\n" + format_rows("{id},{label},{score}")
PAIRS = format_rows("{id} {score}", ROWS[::-1])
PROTOCOL = format_rows("S1 {id} - - {label}")


@pytest.fixture
def run_metrics(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(scores, protocol=None, *options):
        for name, text in {"scores": scores, "protocol": protocol or ""}.items():
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return cli("metrics", "scores", "--json", *(["--protocol", "protocol"] if protocol else []), *options)

    return run


def assert_metrics(result, bonafide=BONAFIDE, spoof=SPOOF):
    assert result.exit_code == 0, result.stderr
    metrics = json.loads(result.stdout)
    assert (metrics["n_bonafide"], metrics["n_spoof"]) == (len(bonafide), len(spoof))
    assert metrics["cllr"] == compute_cllr(bonafide, spoof)  # It depends on every score and every label.


def assert_rejected(result, message):
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr and result.stderr.count("\n") == 1


LABELLED = {
    "asvspoof": ASVSPOOF,
    "aligned": format_rows("  {id}    -  {label:10}{score:8} "),
    "bom and crlf": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old mac": CSV.replace("\n", "\r"),
    "upper case": CSV.upper(),
    "synonyms": CSV.replace("bonafide", "Bona-Fide").replace("spoof", "FAKE"),
    "empty rows": "\n,,\n" + CSV.replace("\n", "\n\n,,\n"),
    "title": "Score file of 2024,,\nExported by me\n\n" + CSV,
    "title without a header": "Results of my detector on the test split\n" + ASVSPOOF,
    "comments": "# AASIST, seed 1\n" + ASVSPOOF + "# 8 files\n",
    "names with a hash": format_rows('"#{number}",{label},{score}'),
    "numbered rows": "#,id,label,score\n" + format_rows("{number},{id},{label},{score}"),
    "line break in a cell": "id,label,score,text\n"
    + format_rows("{id},{label},{score},hi").replace("hi", '"a,\nb"', 2),
    "semicolons": CSV.replace(",", ";").replace(".", ","),
    "decimal commas with spaces": ASVSPOOF.replace(".", ","),
    "quoted": '"file","label","score"\n' + format_rows('"{id}, take 2","{label}","{score}"').replace(".", ","),
    "trailing separators": CSV.replace("\n", ",\n"),
    "index and reordered": ",CM-Score,verdict,Label,id\n" + format_rows("{number},{score},spoof,{label},{id}"),
    "no ids": "label\tscore\n" + format_rows("{label}\t{score}"),
    "joined": CSV.replace("U4", "file,label,score\nU4"),
    "systems are pooled": "id,attack,label,score\n" + format_rows("{id},A0{number},{label},{score}"),
    "kaldi scores": format_rows("{score} {kaldi}"),
    "kaldi scored trials": format_rows("S1 {id} {score} {kaldi}"),
    "kaldi labels under a header": "file,label,score\n" + format_rows("{id},{kaldi},{score}"),
    "typographic minus": CSV.replace("-", "−"),
    "one cell of a run": RUN_HEADER + format_rows("aasist,none,,clean,{id},{label},{score},,"),
}


@pytest.mark.parametrize("format_name", LABELLED)
def test_labelled_file_formats_give_same_metrics(run_metrics, format_name):
    assert_metrics(run_metrics(LABELLED[format_name]))


PROTOCOLS = {
    "2019": PROTOCOL,
    "2021 PA": format_rows("S1 {id} R1 M1 d1 r1 m1 s2 c2 {label} notrim eval"),
    "kaldi trials": format_rows("S1 {id} {kaldi}"),
    "kaldi labels under a header": "file,label\n" + format_rows("{id},{kaldi}"),
    "sasv": "spk\tfilename\tcm-label\tasv-label\n"
    + format_rows("A\t{id}\t{label}\ttarget\nB\t{id}\t{label}\tnontarget"),
    "2021 LA": format_rows("S{number} {id} alaw ita_tx A07 {label} notrim eval"),
    "2021 DF": format_rows("S1 {id} nocodec asvspoof A14 {label} notrim eval vocoder - - - -"),
    "5": format_rows("S{number} {id} M - - - - {label} {label} -").replace("spoof spoof", "A07 spoof"),
    "in the wild": "file,speaker,label\n"
    + format_rows("{id}.wav,Speaker One,{label}").replace("bonafide", "bona-fide"),
    "label first": format_rows("{label};corpus/{id}.flac"),
    "other case": PROTOCOL.lower(),
}


@pytest.mark.parametrize("format_name", PROTOCOLS)
def test_protocol_formats_give_same_metrics(run_metrics, format_name):
    assert_metrics(run_metrics(PAIRS, PROTOCOLS[format_name]))


@pytest.mark.parametrize("path", ["my audio, 2/{id}.flac", "C:\\audio\\{id}.WAV"])
def test_score_command_output_is_read(run_metrics, path):
    scores = "file\tscore\tverdict\tgap\n" + format_rows(path + "\t{score}\tspoof\t")
    assert_metrics(run_metrics(scores, PROTOCOL))
    assert_rejected(run_metrics(scores), "give the labels with --protocol")


def test_names_match_across_unicode_normalization(run_metrics):
    assert_metrics(run_metrics(PAIRS.replace("U", "e\u0301"), PROTOCOL.replace("U", "\u00e9")))


def test_directories_disambiguate_equal_stems(run_metrics):
    rows = [(str(index % 4), label, score) for index, (_, label, score) in enumerate(ROWS)]
    assert_metrics(
        run_metrics(format_rows("/data/{label}/{id}.wav {score}", rows), format_rows("{label}/{id}.wav,{label}", rows))
    )


def test_digit_labels_require_bonafide_label(run_metrics):
    for files in [(format_rows("{id} {digit} {score}"), None), (PAIRS, format_rows("{id},{digit}"))]:
        assert_rejected(run_metrics(*files), "line 1: label '0' is ambiguous")
        assert_metrics(run_metrics(*files, "--bonafide-label", "0"))
        assert_metrics(run_metrics(*files, "--bonafide-label", "1"), SPOOF, BONAFIDE)


@pytest.mark.parametrize(
    ("scores", "protocol", "message"),
    [
        ("", None, "scores: has no rows"),
        ("file,label,score\n", None, "scores: has no rows"),
        (CSV.replace("U5", "é5").encode("cp1252"), None, "scores, line 7: is not UTF-8 (byte 0xe9)"),
        (PAIRS, PROTOCOL.replace("\n", "\r\n").replace("S1 U2", "É U2").encode("cp1252"), "protocol, line 3: is not"),
        (format_rows("{id} {score} {digit}"), PROTOCOL, "pass --label-column none"),
        (format_rows("{id} {score} 0.5"), PROTOCOL, "select one with --score-column"),
        (format_rows("{score} {kaldi}") * 70 + "0.5 spoof\n", None, "line 561: unknown Kaldi label 'spoof'"),
        (CSV.encode("utf-16"), None, "save it as CSV in UTF-8"),
        (ASVSPOOF.replace("2.5", "nan"), None, "scores, line 1: the score 'nan'"),
        (CSV.replace("0.75", ""), None, "scores, line 7: the score ''"),
        (CSV.replace("0.75", "0,75"), None, "scores, line 7: has 4 columns"),
        (CSV.replace(",0.75", ""), None, "scores, line 7: has 2 columns"),
        (ASVSPOOF.replace(" 2.5", ""), None, "scores, line 1: has 3 columns"),
        (ASVSPOOF.replace("bonafide 2.5", "2.5"), None, "scores, line 1: has 3 columns"),
        (ASVSPOOF.replace("bonafide", "human", 1), None, "scores, line 1: unknown label 'human'"),
        (ASVSPOOF.replace("U5", "U1"), None, "scores, line 6: 'U1' is already on line 2"),
        (ASVSPOOF.replace("U5", "#U5"), None, "line 6: '#U5' may start a comment or a name"),
        (CSV.replace("0.75", '"0.75'), None, "line 7: has a quote that is not closed"),
        (CSV.replace("U5", ""), None, "scores, line 7: has no id"),
        (format_rows("{id},{label},{score}", ROWS[:1]) + CSV.replace("U0", "U9"), None, "scores, line 2"),
        (ASVSPOOF.replace("spoof", "real"), None, "8 bonafide and 0 spoof"),
        (ASVSPOOF.replace("0.75", "1,234"), None, "line 6: the comma in '1,234'"),
        ("a\treal\t1,234\nb\tfake\t5\n", None, "line 1: the comma in '1,234'"),
        (format_rows("{id} {label} {score} 0.5"), None, "columns 3 and 4 hold numbers"),
        (format_rows("{id} {label} spoof {score}"), None, "more than one column could hold the labels"),
        (CSV.replace("score", "p_fake"), None, "found no score column"),
        ("id,score,label,score\n" + format_rows("{id},1,{label},{score}"), None, "more than one column headed 'score'"),
        (PROTOCOL, None, "found no score column"),
        (format_rows("{number} {label}"), None, "found no score column"),
        (PAIRS, PAIRS, "protocol: found no label column"),
        (PAIRS + "U9 1.0\n", PROTOCOL, "scores, line 9: 'U9' is not in protocol (1 of 9 scores)"),
        (PAIRS, PROTOCOL + "S1 U9 - - spoof\n", "protocol, line 9: 'U9' has no score in scores (1 of 9 rows)"),
        (PAIRS + "a/U0.wav 1.0\n", PROTOCOL, "scores, line 9: 'a/U0.wav' is a second score"),
        (PAIRS, PROTOCOL + "S1 U0 - - spoof\n", "protocol, line 9: 'U0' is already on line 1"),
        (PAIRS, PROTOCOL + "S1 U0.wav - - spoof\n", "protocol, line 9: 'U0.wav' is already on line 1"),
        (ASVSPOOF, PROTOCOL.replace("bonafide", "spoof", 1), "scores, line 1: 'U0' is bonafide, but spoof"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_input_reports_file_and_line(run_metrics, scores, protocol, message):
    assert_rejected(run_metrics(scores, protocol), message)


@pytest.mark.parametrize(
    ("scores", "protocol", "options"),
    [
        (format_rows("{id}.flac {score} 1"), PROTOCOL, "--label-column none"),
        (format_rows("{id} spoof {score}"), PROTOCOL, "--label-column none"),
        (format_rows("Output, {id}, -1, {score}"), PROTOCOL, ""),
        (format_rows("{score} {id}"), PROTOCOL, "--score-column 1"),
        (format_rows("{label} 0.5 {score}"), None, "--score-column 3"),
        (format_rows("{id} {label} spoof {score}"), None, "--label-column 2"),
        (format_rows("{id} {digit} 1 {score}"), None, "--label-column 2 --bonafide-label 0"),
        ("clip,gt,p_real\n" + format_rows("{id},{label},{score}"), None, "--score-column P_Real --label-column gt"),
        ("id,score,logit,label\n" + format_rows("{id},0.5,{score},{label}"), None, "--score-column logit"),
    ],
    ids=lambda value: value if value and "\n" not in value else "",
)
def test_column_options_select_columns(run_metrics, scores, protocol, options):
    assert_metrics(run_metrics(scores, protocol, *options.split()))


def test_invalid_column_options_are_rejected(run_metrics):
    for value in ("0", "4", "logit"):
        assert_rejected(run_metrics(CSV, None, "--score-column", value), "choose from: file, label, score, 1 to 3")
    assert_rejected(run_metrics(CSV, None, "--label-column", "3"), "column 3 cannot be both")


def test_sasv_scores_count_once_per_file(run_metrics):
    scores = "spk\tfilename\tcm-score\tasv-score\tsasv-score\n" + format_rows("A\t{id}\t{score}\t0.1\t0.2")
    assert_metrics(run_metrics(scores + "B\tU0\t2.5\t0.3\t0.4\n", PROTOCOL))
    assert_rejected(run_metrics(scores + "B\tU0\t9\t0.3\t0.4\n", PROTOCOL), "line 10: 'U0' has cm-score 9, but 2.5")


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [
        ("", "S1 {id} VALUE ita_tx A07 {label} notrim eval", "codec"),
        ("", "S1 {id} VALUE asvspoof A14 {label} notrim eval vocoder - - - -", "compr"),
        ("", "S1 {id} R1 VALUE d1 r1 m1 s2 c2 {label} notrim eval", "asv_mic"),
        ("", "S1 {id} M VALUE - - - A07 {label} -", "codec"),
        ("file,Language,label\n", "{id},VALUE,{label}", "language"),
    ],
)
def test_where_filters_protocol_rows(run_metrics, header, row, column):
    protocol = (
        header + format_rows(row.replace("VALUE", "x"), ROWS[::2]) + format_rows(row.replace("VALUE", "y"), ROWS[1::2])
    )
    for scores in (PAIRS, format_rows("{id} {score}", ROWS[::2])):
        assert_metrics(run_metrics(scores, protocol, "--where", f"{column}=x"), BONAFIDE[::2], SPOOF[::2])
    assert_rejected(run_metrics(PAIRS, protocol, "--where", f"{column}=z"), "choose from: 'x', 'y'")
    assert_rejected(run_metrics(PAIRS, protocol, "--where", "room=x"), "unknown column 'room'")
    assert_rejected(run_metrics(PAIRS, protocol.replace("x", "X", 1), "--where", f"{column}=x"), "has 'X' and 'x'")


def test_where_on_attack_keeps_all_bonafide_rows(run_metrics):
    protocol = format_rows("S1 {id} - - {label}", ROWS[:4]) + format_rows("S1 {id} - A0{number} {label}", ROWS[4:])
    assert_metrics(run_metrics(PAIRS, protocol, "--where", "attack=A05"), BONAFIDE, SPOOF[1:2])


def test_partial_reports_skipped_counts(run_metrics):
    result = run_metrics(PAIRS.replace("U0", "U9"), PROTOCOL, "--partial")
    assert_metrics(result, BONAFIDE[1:])
    assert "1 of 8 scores" in result.stderr and "1 of 8 rows" in result.stderr


def test_phase_filters_protocol_rows(run_metrics):
    protocol = PROTOCOLS["2021 LA"].replace("eval", "progress", 1)
    assert "--phase eval" in run_metrics(PAIRS, protocol).stderr
    assert_metrics(run_metrics(PAIRS, protocol, "--phase", "eval"), BONAFIDE[1:])
    assert_metrics(
        run_metrics(PAIRS, PROTOCOLS["2021 PA"].replace("eval", "hidden", 1), "--phase", "eval"), BONAFIDE[1:]
    )
    assert_rejected(run_metrics(PAIRS, protocol, "--phase", "dev"), "choose from: eval, progress")


def test_run_cells_are_not_pooled(run_metrics):
    attacked = format_rows("aasist,qt,,cw,{id}x,{label},9,,", ROWS[4:])
    run = RUN_HEADER + format_rows("aasist,qt,,clean,{id},{label},{score},,") + attacked
    assert_rejected(run_metrics(run), "--where attack=clean|cw")
    assert_metrics(run_metrics(run, None, "--where", "attack=clean"))
    assert_metrics(run_metrics(run, None, "--where", "attack=cw"), spoof=[9] * 4)
    assert_rejected(run_metrics(run, None, "--where", "attack=pgd"), "choose from: 'clean', 'cw'")
    assert_rejected(run_metrics(run, None, "--where", "model=aasist"), "unknown column 'model'")
    run += format_rows("aasist,qt,bits=5,clean,{id}y,{label},1,,")
    assert_rejected(run_metrics(run, None, "--where", "attack=clean"), "--where variant=|bits=5")
    assert_metrics(run_metrics(run, None, "--where", "attack=clean", "--where", "variant="))


def test_inverted_scores_emit_note(run_metrics):
    result = run_metrics("".join(f"b{index} real 0.1\ns{index} fake 0.9\n" for index in range(20)))
    assert json.loads(result.stdout)["eer"] == 100
    assert "higher scores mean bonafide" in result.stderr


def test_verifier_scores_need_every_key(run_metrics, tmp_path):
    (tmp_path / "asv").write_text("bonafide target 3\nbonafide nontarget 0\n")
    assert_rejected(run_metrics(ASVSPOOF, None, "--asv-scores", "asv"), "asv: has no spoof trials")
    assert_rejected(run_metrics(ASVSPOOF, None, "--asv-scores", "scores"), "line 1: unknown ASV key 'bonafide'")


def test_text_output_needs_neither_torch_nor_art(tmp_path):
    (tmp_path / "scores").write_text(ASVSPOOF)
    program = "import sys; sys.modules.update(torch=None, art=None); from dgap_bench.cli import main; main()"
    output = subprocess.check_output([sys.executable, "-c", program, "metrics", "scores"], cwd=tmp_path, text=True)
    assert "EER        25.000% (95% interval " in output


def test_metrics_match_official_asvspoof_tools(cli, reference):
    scores = reference / "oracles/rawgat-st-eval-scores.txt"
    verifier = reference / "oracles/ASVspoof2019.LA.asv.eval.gi.trl.scores.txt"
    metrics = json.loads(cli("metrics", scores, "--asv-scores", verifier, "--json").stdout)
    expected = {"eer": 1.06013475, "min_dcf": 0.02989311, "act_dcf": 0.04439536, "cllr": 0.06625195}
    expected |= {"min_tdcf": 0.03353895, "n_bonafide": 7355, "n_spoof": 63882}
    assert {name: round(metrics[name], 8) for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "expected_last_row"),
    [
        ("asvspoof2021-df.txt", ("DF_E_2000011", "spoof", "LA_0023", "A14", "progress")),
        ("asvspoof2021-la.txt", ("LA_E_9332881", "spoof", "LA_0009", "A07", "eval")),
        ("asvspoof5.tsv", ("T_0000015063", "spoof", "T_4121", "A06", "")),
        ("in-the-wild-meta.csv", ("7.wav", "bonafide", "Speaker Five", "", "")),
    ],
)
def test_official_protocols(reference, name, expected_last_row):
    assert read_protocol(reference / "inputs/protocols" / name)[-1][1:] == expected_last_row
