"""Comparing two runs sample by sample, and deciding by a policy."""
