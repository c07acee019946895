"""The parts of a sweep: finding checkpoints, scoring those that are new, and ranking them."""
