"""From a finished run to the model in production: registering, baselines and promoting."""
