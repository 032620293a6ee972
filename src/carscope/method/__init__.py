"""Where 0.1.0 defined the probes. Users' pickles name these modules, so they must stay.

Examples
--------
>>> import carscope, pickle
>>> pickle.loads(b"ccarscope.method.car\\nCAR\\n.") is carscope.CAR
True
"""
