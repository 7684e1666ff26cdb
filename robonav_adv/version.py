"""The package version, which must equal that in `setup.py` and `package.xml`."""

VERSION = "0.1.0"
