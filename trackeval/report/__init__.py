"""A run or a comparison as a page to decide from."""
