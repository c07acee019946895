"""A self-contained tour on scikit-learn's handwritten digits."""
