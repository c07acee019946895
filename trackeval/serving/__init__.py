"""The evaluated predictor, packed into a model version and loaded from one."""
