"""What ``show_examples=false`` keeps out of the report and MLflow."""

# Each row of these is one example, or part of one.
PER_EXAMPLE_TABLES = (
    "concept_sets",
    "pairs",
    "changed_pairs",
    "usage_examples",
    "attribution_tokens",
    "data_problems",
    "members",
    "finding_examples",
)


def is_per_example(file: str) -> bool:
    """Whether a file of the output folder shows examples. A region holds their activations."""
    tables = [f"tables/{table}.csv" for table in PER_EXAMPLE_TABLES]
    return file.startswith(("probes/", "stamps.")) or file in tables
