"""``carscope ui``."""

import signal
import webbrowser
from argparse import Namespace
from contextlib import suppress

from carscope.config import environment
from carscope.config.home import home
from carscope.services.prefect_server import prefect_server
from carscope.util.redaction import redacted


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    folder = home()
    print("Starting the UIs.", flush=True)
    with suppress(KeyboardInterrupt), prefect_server(folder) as prefect:
        from carscope.services.mlflow_server import mlflow_ui

        with mlflow_ui(folder) as mlflow_url:
            prefect.wait()
            urls = {"MLflow": f"{mlflow_url}/#/experiments", "Prefect": redacted(prefect.ui_url)}
            for name, url in urls.items():
                print(f"{name:8} {url}")
            print("Press Ctrl-C to stop.", flush=True)
            for url in [] if arguments.no_browser else urls.values():
                webbrowser.open(url)
            while True:
                signal.pause()
