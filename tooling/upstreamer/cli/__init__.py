"""The command line. Nothing outside this folder prints.

Each command has a file of its own name, which reads the options, calls one feature, and turns the
result into text and into a row of JSON. Scripts rely on the JSON: add fields, and never rename one.

Start with `main.py`, which lists the commands, and then read `retire.py`, the smallest of them.
`shared/` holds what several commands use.
"""
