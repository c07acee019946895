"""The stages in sequence: load, evaluate, summarize, register."""
