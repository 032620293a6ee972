"""Tables, text and images, however they were saved."""
