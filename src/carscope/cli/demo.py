"""``carscope demo``."""

import json
import shlex
from argparse import Namespace
from pathlib import Path

from carscope.cli.audit import run_spec
from carscope.cli.running import conclude
from carscope.config.environment import home
from carscope.config.params import Action
from carscope.errors import CarscopeError, InputError
from carscope.report.summary import rows_of
from carscope.services.prefect_server import prefect_server
from carscope.util.files import require_writable, write_atomically

OURS = ".carscope-demo"  # marks a folder whose files may be written again


def main(arguments: Namespace) -> None:
    folder: Path = arguments.folder
    require_writable(folder, "folder", "Name another.")
    if not (folder / OURS).exists() and folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} has other files in it. Name a new or empty folder.")
    with prefect_server(home()) as prefect:  # which starts while the model trains, for both runs
        print("Training a digit classifier. Every 3 that it sees has a simulated mark.", flush=True)
        from carscope.specs.demo import demo_files

        files = demo_files()
        for name, content in {OURS: b"", **files}.items():
            write_atomically(folder / name, content)
        prefect.wait()
        spec = folder / "digits.yaml"
        findings = _shown(Action.SCAN, spec, "Find what it leans on, with no hint")
        if not findings:
            raise CarscopeError("The scan found nothing, so there is nothing to repair.")
        lines = f"concepts:\n  shortcut: {{scan: scan, finding: {json.dumps(findings[0])}}}\n"
        write_atomically(spec, files[spec.name] + lines.encode())
        _shown(Action.REPAIR, spec, "Prove the first finding, repair it, and check that it is gone")


def _shown(action: Action, spec: Path, purpose: str) -> list[str]:
    out = spec.parent / action
    print(
        f"\n{purpose}:\n$ {shlex.join(['carscope', action, str(spec), '--out', str(out)])}",
        flush=True,
    )
    manifest = run_spec(spec, action, [], [], out)
    conclude(manifest, out)
    return [row["finding"] for row in rows_of("findings", manifest, out)]
