"""Working out a recipe from a checkpoint, the pipeline and a trial of the model on a few inputs."""
