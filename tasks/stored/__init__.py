"""What tasks write to the store, and how later tasks read it."""
