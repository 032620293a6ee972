"""Reading a spec, and the model and files that it names."""
