"""The run folder: manifest, journal, records and summary."""
