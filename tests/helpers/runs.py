"""Running `dgap-bench run` on a small suite, and reading its output and store."""

import csv
import json
import sqlite3
import sys
from contextlib import closing

COMMAND = [sys.executable, "-P", "-c", "from dgap_bench.cli import main; main()"]
GAIN = """
@register_defense("gain")
class Gain(Defense):
    def transform(self, x):
        return x * {}
"""
TINY_SUITE = """
format_version = 1
name = "tiny"
version = 1
description = "A few clips of the demo."
seed = 0
data = {data!r}
tune_on = ["pgd-linf", "pgd-l2"]
paths = {{ "" = "{{split}}/{{label}}/{{id}}.flac" }}
detectors.demo-res.checkpoint = {checkpoint!r}

[attacks]
pgd-linf = {{ eps = 0.005, steps = 5 }}
pgd-l2 = {{ eps = 1.0, steps = 3 }}
bpda-eot = {{ eps = 0.005, steps = 2, draws = 2, spoofs = 2, adaptive = true }}

[defenses]
qt.grid.bits = [4, 8]
rs = {{ draws = 2, grid.sigma = [0.01] }}
diffpure.grid.t = [40, 160]
dgap.grid = {{ t_g = [40], t_p = [40, 160] }}
"""


class Run:
    """The exit status, streams and output directory `out` of one `dgap-bench run`."""

    def __init__(self, result, out):
        self.status, self.stdout, self.stderr, self.out = result.exit_code, result.stdout, result.stderr, out

    def table(self, name):
        return read_csv(self.out / name)

    def scores(self, defense):
        return [float(row["score"]) for row in self.table("scores.csv") if row["defense"] == defense]

    @property
    def info(self):
        return json.loads((self.out / "run.json").read_text())

    @property
    def failed(self):
        return {(row["defense"], row["attack"]): row["error"] for row in self.table("results.csv") if row["error"]}


def read_csv(path):
    """Return the rows of the CSV file `path` as dictionaries."""
    return list(csv.DictReader(path.read_text().splitlines()))


def count_stored_results(store):
    """Return the number of results per defense in the store directory `store`."""
    with closing(sqlite3.connect(store / "store.sqlite", timeout=60)) as database:
        return dict(database.execute("SELECT defense, count(*) FROM results WHERE detector NOT NULL GROUP BY defense"))
