"""``carscope cache info`` and ``carscope cache prune``."""

from argparse import Namespace

from carscope.config.home import home
from carscope.errors import InputError
from carscope.storage.disk import DiskStore
from carscope.storage.pruning import prune, usage


def main(arguments: Namespace) -> None:
    store = DiskStore.in_home(home())
    if arguments.action == "prune":
        if not arguments.days >= 0:
            raise InputError(f"--days must be 0 or more, not {arguments.days:g}.")
        freed = prune(store, arguments.days)
        print(f"Deleted {freed.entries} results and freed {freed.size / 1e6:,.1f} MB.")
    held = usage(store)
    print(f"{store.folder} holds {held.entries} results in {held.size / 1e6:,.1f} MB.")
