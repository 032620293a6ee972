"""``carscope ui``."""

import signal
import webbrowser
from argparse import Namespace
from contextlib import suppress

from carscope.config import environment
from carscope.config.home import home
from carscope.services.prefect_server import prefect_server


def main(arguments: Namespace) -> None:
    environment.set_defaults()
    folder = home()
    print("Starting the UIs.", flush=True)
    with suppress(KeyboardInterrupt), prefect_server(folder) as prefect:
        from carscope.services.mlflow_server import mlflow_ui

        with mlflow_ui(folder) as server:
            prefect.wait()
            mlflow_url, (shown, opened) = f"{server}/#/experiments", prefect.sign_in()
            print(f"MLflow   {mlflow_url}\nPrefect  {shown}\nPress Ctrl-C to stop.", flush=True)
            for url in [] if arguments.no_browser else [mlflow_url, opened]:
                webbrowser.open(url)
            while True:
                signal.pause()
