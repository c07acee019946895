"""The user's own code: finding its files, importing them once, and keeping them with a model."""
