"""Data sets and preprocessing that several tasks build on."""
