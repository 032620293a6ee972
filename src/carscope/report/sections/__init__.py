"""One file a study, with the same name and a function ``section(subject, findings)``."""
