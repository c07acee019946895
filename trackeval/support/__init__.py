"""Plumbing that every stage shares: files, tables, YAML, secrets and the user's code."""
