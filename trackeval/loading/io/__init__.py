"""Reading tensors and pickles from files without running any code that they name."""
