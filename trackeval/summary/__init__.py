"""Stage 3: from a run's records to its metrics and slices. It needs no model."""
