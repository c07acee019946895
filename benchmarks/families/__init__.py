"""The tiny models and the references of `benchmarks.conformance`."""
