"""Built-in audits. Each folder defines a ``CASE`` in its ``__init__``, without slow imports."""
