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
    """For a file of the output folder. A saved region holds its examples' activations."""
    return file.startswith(("probes/", "stamps.")) or file in [
        f"tables/{t}.csv" for t in PER_EXAMPLE_TABLES
    ]
