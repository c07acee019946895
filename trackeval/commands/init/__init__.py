"""`init`: a first pipeline, policy and workflow."""
