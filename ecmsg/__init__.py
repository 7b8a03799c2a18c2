"""ecmsg: an end-to-end encrypted messenger for the command line."""

__version__ = "2.0.0"
