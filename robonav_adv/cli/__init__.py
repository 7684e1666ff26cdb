"""The command line: options from the settings, and results to the terminal."""
