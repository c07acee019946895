"""The run: its job, stages, loop and fast paths. `run.py` has the sequence."""
