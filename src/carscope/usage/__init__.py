"""Whether a model's output depends on a concept. docs/usage.md sets out the method."""
