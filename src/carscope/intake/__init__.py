"""From a user's model, examples and concepts to a checked audit."""
