"""Evaluating in several processes: starting them, and all that they exchange."""
