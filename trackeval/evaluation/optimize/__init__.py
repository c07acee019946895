"""Faster ways to run a model, each checked against the plain one before it is used."""
