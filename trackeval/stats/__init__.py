"""Metrics as pure functions of records and weights, with their intervals and paired bounds."""
