"""The pipeline and the policy: their schemas, and reading them with overrides."""
