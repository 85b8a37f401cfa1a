"""The command line: parsing, dispatch and exit codes."""
