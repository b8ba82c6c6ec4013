"""Keeps old pickles loading: those of the first release name this module and this function."""

from jitonce._stable.stable import restore as _restore  # noqa: F401
