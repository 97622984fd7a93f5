from upstreamer.cli.main import entry

entry()
