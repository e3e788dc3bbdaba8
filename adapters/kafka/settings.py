"""librdkafka's settings from a file and the environment, so that no script or command line holds a secret."""

import os
from pathlib import Path

import temporal as tp

_PREFIX = "SPANWISE_KAFKA_"
_FILE_VARIABLE = f"{_PREFIX}CONFIG"


def read_config(path: str | os.PathLike[str] | None = None) -> dict[str, str]:
    """A `config` for a `Topic` or a `TopicSink`, from a file of `name=value` lines and then from the environment.

    The file is `path`, or else the one that SPANWISE_KAFKA_CONFIG names, if any. A variable such as
    SPANWISE_KAFKA_SASL_PASSWORD gives the setting `sasl.password`.
    """
    path = path or os.environ.get(_FILE_VARIABLE)
    return (_settings_in(Path(path)) if path else {}) | {
        name.removeprefix(_PREFIX).lower().replace("_", ".").replace("..", "_"): value
        for name, value in os.environ.items()
        if name.startswith(_PREFIX) and name != _FILE_VARIABLE
    }


def _settings_in(path: Path) -> dict[str, str]:
    """No message quotes the file's text."""
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8 text")
        raise tp.QueryError(f"The Kafka settings in {path} cannot be read: {cause}.") from None
    settings = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            name, has_value, value = map(str.strip, line.partition("="))
            if not (has_value and name.replace(".", "_").isidentifier()):
                raise tp.QueryError(f"{path}, line {number}: write each Kafka setting on one line, as name=value.")
            settings[name] = value
    return settings
