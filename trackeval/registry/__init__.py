"""Model versions, their results and their aliases, in MLflow and in W&B."""
