"""The private Prefect and MLflow servers, which run only while a command needs them.

``prefect_server.prefect_server`` and ``mlflow_server.mlflow_ui`` are context managers that use the
configured server, or else start or join a private one. ``local_server.py`` shares a server between
commands, ``host.py`` stops it after the last, and ``mlflow_gate.py`` gives MLflow's a password.

>>> from carscope.services.prefect_server import Prefect
>>> shown, opened = Prefect("https://prefect.example/api", local=None).sign_in()
>>> shown
'https://prefect.example'
"""
