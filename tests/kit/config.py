"""The private readers and models of pipelines and policies, for checks that must run nothing."""

from trackeval.config.policy import Check, Policy, read_policy
from trackeval.config.reader import TOP_LEVEL_KEYS, split_arguments
from trackeval.engine.pipeline_file import pipeline_schema, read_pipeline
from trackeval.predict.doubts import DoubtName

__all__ = [
    "TOP_LEVEL_KEYS",
    "Check",
    "DoubtName",
    "Policy",
    "pipeline_schema",
    "read_pipeline",
    "read_policy",
    "split_arguments",
]
