"""``carscope cache info`` and ``carscope cache prune``."""

from argparse import Namespace

from carscope.config.environment import home
from carscope.errors import CarscopeError, InputError
from carscope.storage.disk import DiskStore
from carscope.storage.pruning import DiskUsage, prune, prune_mirror, usage


def main(arguments: Namespace) -> None:
    store = DiskStore.in_home(home())
    if arguments.action == "prune":
        if not arguments.days >= 0:
            raise InputError(f"--days must be 0 or more, not {arguments.days:g}.")
        freed = (_prune_shared if arguments.shared else prune)(store, arguments.days)
        print(f"Deleted {freed.entries} results and freed {freed.size / 1e6:,.1f} MB.")
    held = usage(store)
    print(f"{store.folder} holds {held.entries} results in {held.size / 1e6:,.1f} MB.")


def _prune_shared(store: DiskStore, days: float) -> DiskUsage:
    from prefect.client.orchestration import get_client

    from carscope.team import connection, deployments

    connection.require_settings()  # only Prefect knows what the deployments need
    connection.connect(home())
    assert store.mirror
    with get_client(sync_client=True) as client:

        def require_idle() -> None:
            if name := deployments.run_in_progress(client):
                raise CarscopeError(
                    f"The run {name} is using the store. Prune it when that has ended."
                )

        return prune_mirror(store.mirror, days, deployments.uploads(client), require_idle)
