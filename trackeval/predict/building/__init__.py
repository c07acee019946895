"""Building a model from its weights and its recipe, as the model's own library does."""
