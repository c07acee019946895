"""Faster backends for a model, each checked against the plain one before it is used."""
