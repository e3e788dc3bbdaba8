"""Kafka topics as feeds and sinks for `adapters.runner`. It needs `spanwise[kafka]`."""

from adapters.kafka.settings import read_config
from adapters.kafka.sink import TopicSink
from adapters.kafka.topic import Topic

__all__ = ["Topic", "TopicSink", "read_config"]
