"""Benchmarks. Run one from the top of the repository, as in `python3 -m bench.families`."""
