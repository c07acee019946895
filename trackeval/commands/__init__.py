"""What each command does, as a sequence of calls to the packages below."""
