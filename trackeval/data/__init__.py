"""Samples, their labels and their preprocessing."""
