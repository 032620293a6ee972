"""Built-in audits. Each file here defines a ``CASE``, and imports nothing slow at its top."""
