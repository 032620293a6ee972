"""The studies that need a case's training data or outlines."""
