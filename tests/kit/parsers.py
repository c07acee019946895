"""The private readers, for properties that take hundreds of generated files."""

from trackeval.config.yaml import flow, parse_value
from trackeval.data.class_lists import read_class_list
from trackeval.data.tables import read_table
from trackeval.registry.references import parse
from trackeval.tasks.classification.imported import read_predictions
from trackeval.tasks.retrieval.corpora import read_passages, read_qrels, read_trec_run
from trackeval.tasks.retrieval.questions import read_questions

__all__ = [
    "flow",
    "parse",
    "parse_value",
    "read_class_list",
    "read_passages",
    "read_predictions",
    "read_qrels",
    "read_questions",
    "read_table",
    "read_trec_run",
]
