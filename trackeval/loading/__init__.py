"""Stage 1: from a checkpoint reference to a model in eval mode."""
