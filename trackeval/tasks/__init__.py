"""A batch and a model in, one record per sample out."""
