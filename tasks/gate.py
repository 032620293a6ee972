"""The task that judges the studies' findings against a spec's gates."""

from collections.abc import Sequence

from carscope.gates.judging import Gate, judge
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import finding_files, load_tables


@cached_task()
def check_gates(job: Job, gates: Sequence[Gate], studies: Sequence[Ref]) -> Files:
    tables = {name: t for ref in studies for name, t in load_tables(job.store, ref).items()}
    return finding_files(judge(gates, tables))
