"""Where 0.1.0 defined the probes. Users' pickles name these modules, so they must stay."""
