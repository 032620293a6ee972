"""``carscope layers``."""

from argparse import Namespace
from contextlib import suppress
from dataclasses import replace

from carscope.errors import InputError
from carscope.specs.schema import read_spec

TRIED = 8  # examples


def main(arguments: Namespace) -> None:
    spec = read_spec(arguments.spec)

    from carscope.api.layers import layer_table
    from carscope.examples.registry import ExampleRegistry
    from carscope.models.layers.tap import Network
    from carscope.models.layers.trial_passes import spread
    from carscope.outputs.kinds import REGRESSION
    from carscope.specs.build import open_spec

    opened = open_spec(spec, arguments.spec)
    registry = ExampleRegistry(opened.audited.data, opened.problems)
    registry.admit_audited(TRIED, seed=0)
    table, model, defaults = layer_table(opened.model, registry.inputs()), opened.model, []
    assert isinstance(model, Network)
    with suppress(InputError):  # the list is most needed when the spec is not yet right
        defaults = spread(
            replace(model, head=replace(model.head, kind=REGRESSION)), registry.inputs()
        )
    widths = [max([len(column), *map(len, table[column])]) for column in ("layer", "type")]
    print(f"  {'layer':<{widths[0]}}  {'type':<{widths[1]}}  shape for one example")
    for layer, kind, shape in table.itertuples(index=False):
        mark, sizes = "*" if layer in defaults else " ", " x ".join(map(str, shape)) or "1"
        print(f"{mark} {layer:<{widths[0]}}  {kind:<{widths[1]}}  {sizes}")
    if defaults:
        print("\n* is audited when the spec names no layers.")
