"""From a checkpoint reference to local files."""
