"""Slow imports, done once in the process that flow runs are forked from."""

import gc
from contextlib import suppress
from importlib import import_module

from carscope.storage.code_digest import code_digest
from carscope.util.discovery import all_sections, all_studies

OURS = ["carscope.flows.deployed", "carscope.team.forking"]
OURS += [*all_studies().values(), *all_sections().values()]

for module in OURS:
    import_module(module)
    code_digest(module)
for library in ("optuna", "s3fs", "torch._dynamo"):  # the last comes with any optimizer
    with suppress(ImportError):
        import_module(library)
gc.freeze()  # searching these objects for cycles would copy every page into every fork
