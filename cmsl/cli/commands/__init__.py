"""One module for each command, or pair of commands. `cmsl.cli.app` registers them."""
