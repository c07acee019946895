"""Plumbing that every stage shares: files, text, and secrets."""
