"""Benchmarks: one list of cases behind asv, pytest-benchmark and the comparison."""
