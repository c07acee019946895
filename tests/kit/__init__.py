"""What the tests share: a tiny project, real servers and stand-ins."""
