"""Runs queries for months: from feeds that can be read again, to sinks, through crashes."""

from adapters.runner.backfill import Backfill
from adapters.runner.file_sinks import FileSink
from adapters.runner.folder import Folder
from adapters.runner.growing_file import GrowingFile
from adapters.runner.running import Runner, Summary

__all__ = ["Backfill", "FileSink", "Folder", "GrowingFile", "Runner", "Summary"]
