"""The one place where the version is written."""

VERSION = "0.3.0"
