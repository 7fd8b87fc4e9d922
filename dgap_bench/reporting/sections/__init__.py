"""The parts of the reports, as blocks of `dgap_bench.reporting.document`."""
