"""Runs a query for months: from feeds that can be read again, to a sink, through crashes."""

from adapters.runner.file_sinks import FileSink
from adapters.runner.folder import Folder
from adapters.runner.growing_file import GrowingFile
from adapters.runner.running import Runner, Summary

__all__ = ["FileSink", "Folder", "GrowingFile", "Runner", "Summary"]
