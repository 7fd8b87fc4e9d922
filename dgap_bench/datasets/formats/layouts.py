"""Named layouts: the column names of known table formats that have no header."""

from dgap_bench.datasets.formats.labels import has_kaldi_labels
from dgap_bench.datasets.formats.tables import NUMBER, TextTable

Layout = list[str]
"""The names of a format's columns, in order."""


ASVSPOOF_LAYOUTS = {
    "2019": "speaker file environment attack label",
    "2021 LA": "speaker file codec transmission attack label trim phase",
    "2021 PA": "speaker file asv_room asv_mic dis_to_asv att_room att_mic att_d att_to_spk label trim phase",
    "2021 DF": "speaker file codec source attack label trim phase vocoder task team gender_pair language",
    "5": "speaker file gender codec codec_q codec_seed attack_tag attack label tmp",
}
KALDI_LAYOUTS = ("score label", "file score label", "speaker file label", "speaker file score label")
NII_LAYOUT = "prefix file dummy score"


def find_layout(table: TextTable) -> Layout | None:
    """Return the Kaldi or NII layout of a headerless `table`, identified by the literal tokens of that format."""
    if table.headings:
        return None
    if table.width == 4 and set(table.sample[0]) == {"Output"} and set(table.sample[2]) == {"-1"}:
        return NII_LAYOUT.split()
    if not has_kaldi_labels(table.sample[-1]):
        return None
    for layout in map(str.split, KALDI_LAYOUTS):
        if len(layout) != table.width:
            continue
        if "score" not in layout or NUMBER.fullmatch(table.sample[layout.index("score")][0]):
            return layout
    return None


def is_sasv_table(table: TextTable) -> bool:
    """Return whether `table` is a score or key file of ASVspoof 5 track 2, which has one row per claimed speaker."""
    headings = set(table.headings)
    has_sasv_columns = headings >= {"cmscore", "sasvscore"} or headings >= {"cmlabel", "asvlabel"}
    return has_sasv_columns and headings >= {"spk", "filename"}
