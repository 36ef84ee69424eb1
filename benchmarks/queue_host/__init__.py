"""The project in which `benchmarks.watching` runs each queue."""
