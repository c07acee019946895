"""The demo's project, on scikit-learn's handwritten digits."""
