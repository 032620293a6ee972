"""The command line: ``main.py`` parses the arguments, and each command has a module of its name.

``main.main`` runs a command and returns its exit status. ``running.py`` starts a flow unless the
same run was done before, and ``overrides.py`` reads ``--set`` and ``--params``. A command imports
its libraries only when it runs, so that ``--help`` is quick.

>>> from carscope.cli.main import build_parser
>>> arguments = build_parser().parse_args(["run", "mnist", "--set", "seed=1"])
>>> arguments.command, arguments.case, arguments.set
('run', 'mnist', ['seed=1'])
"""
