"""Evaluate the adaptive attacks and `dgap-plus` on AASIST, on calibration spoofs that were not used in their design."""

import argparse
from collections.abc import Iterator
from statistics import fmean

from tabulate import tabulate

import dgap_bench as db
from dgap_bench.datasets.suite import Split, Suite, load_suite
from dgap_bench.results.results import Results, get_scores

DEVELOPMENT_SPOOF_COUNT = 36


def make_held_out_suite(spoofs: int) -> Suite:
    """Return la19-mini's calibration split as a suite: its first spoofs tune, and the next `spoofs` are attacked."""
    suite = load_suite("la19-mini")
    split = suite.splits["calibration"]
    splits = {
        "calibration": Split(bonafide=split.bonafide, spoof=split.spoof[:DEVELOPMENT_SPOOF_COUNT]),
        "test": Split(bonafide=split.bonafide, spoof=split.spoof[DEVELOPMENT_SPOOF_COUNT:][:spoofs]),
    }
    return suite.model_copy(update={"splits": splits})


def iter_table_rows(results: Results) -> Iterator[list[object]]:
    """Yield one table row per cell of `results`."""
    for (row, attack), cell in results.cells.items():
        scores = get_scores(results.get_classes(row, attack)[1])
        interval = f"{cell.eer:.1f} ({cell.eer_low:.1f}–{cell.eer_high:.1f})"
        unflagged = None if cell.flagged_spoof is None else 100 - cell.flagged_spoof
        yield [row.defense, row.variant, attack, fmean(scores), interval, cell.false_accept, unflagged]


def main() -> None:
    """Run the benchmark that the command line selects, and print its tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-m", dest="detectors", nargs="+", default=["aasist"])
    parser.add_argument("-d", dest="defenses", nargs="+", default=["qt", "diffpure", "dgap", "dgap-plus"])
    parser.add_argument("-a", dest="attacks", nargs="+", default=["pgd-linf", "bpda-eot", "apgd-eot"])
    parser.add_argument("--store")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--spoofs", type=int, default=24)
    arguments = vars(parser.parse_args())
    results = db.evaluate(make_held_out_suite(arguments.pop("spoofs")), **arguments)
    headers = ["defense", "variant", "attack", "mean spoof score", "EER", "false accepts", "not flagged"]
    print(tabulate(iter_table_rows(results), headers, "github", floatfmt=".2f"))
    print(tabulate([[row.name, row.parameters, row.seconds_per_score] for row in results.info.rows], tablefmt="plain"))


if __name__ == "__main__":
    main()
