"""Topics as the command line writes them: kafka://HOST:PORT/TOPIC?OPTION=VALUE&…"""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from adapters import kafka
from adapters.cli.reporting import UsageError


def feed_at(address: str, settings: Path | None) -> kafka.Topic:
    servers, topic, options = _parsed(address, ("start", "idle", "group", "on_loss", "timeout"))
    for name in options.keys() & {"start", "idle"}:
        options[name] = int(options[name]) if options[name].isdecimal() else options[name]
    return kafka.Topic(servers, topic, config=kafka.read_config(settings), **options)


def sink_at(address: str, settings: Path | None) -> kafka.TopicSink:
    servers, topic, options = _parsed(address, ("key", "exactly_once", "timeout"))
    if (exactly_once := options.pop("exactly_once", "true")) not in ("true", "false"):
        raise UsageError("Write exactly_once=true or exactly_once=false.")
    config = kafka.read_config(settings)
    return kafka.TopicSink(servers, topic, exactly_once=exactly_once == "true", config=config, **options)


def _parsed(address: str, known: tuple[str, ...]) -> tuple[str, str, dict[str, Any]]:
    """No message quotes the address, in which a password may have been put by mistake."""
    if not (found := re.fullmatch(r"kafka://([^/@?]+)/([^/@?]+)(?:\?(.+))?", address)):
        raise UsageError("Write a topic as kafka://HOST:PORT/TOPIC. A user and a password go in --kafka-config.")
    pairs = [each.partition("=") for each in found[3].split("&")] if found[3] else []
    if not all(name in known and value for name, _, value in pairs):
        raise UsageError(
            f"After its '?', this topic takes only {', '.join(f'{name}=' for name in known)}, each with a value. "
            "librdkafka's settings go in --kafka-config."
        )
    return found[1], found[2], {name: unquote(value) for name, _, value in pairs}
