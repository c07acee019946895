"""Delivery of a run's journal to experiment trackers."""
