"""The pipeline file: its schema, and reading it with overrides."""
