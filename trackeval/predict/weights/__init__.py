"""Reading weights from a file, without running any code that the file names unless allowed."""
