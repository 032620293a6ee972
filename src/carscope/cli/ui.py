"""``carscope ui``."""

import signal
import webbrowser
from argparse import Namespace
from contextlib import suppress

from carscope.config.environment import home
from carscope.services.prefect_server import prefect_server


def main(arguments: Namespace) -> None:
    folder = home()
    print("Starting the UIs.", flush=True)
    with suppress(KeyboardInterrupt), prefect_server(folder) as prefect:
        from carscope.services.mlflow_server import mlflow_ui

        with mlflow_ui(folder) as mlflow:
            prefect.wait()
            shown, opened = zip(mlflow, prefect.sign_in(), strict=True)
            print(f"MLflow   {shown[0]}\nPrefect  {shown[1]}\nPress Ctrl-C to stop.", flush=True)
            for url in () if arguments.no_browser else opened:
                webbrowser.open(url)
            while True:
                signal.pause()
