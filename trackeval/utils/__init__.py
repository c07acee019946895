"""Plumbing that every stage shares: files, text, secrets and the user's code."""
