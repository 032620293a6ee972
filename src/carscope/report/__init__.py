"""The report: studies return tables, and this package draws them."""
