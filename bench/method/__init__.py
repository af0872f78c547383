"""How Python's benchmarks call, time and record an operation."""
