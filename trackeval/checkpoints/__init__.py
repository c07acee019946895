"""From a checkpoint reference to a model in eval mode."""
