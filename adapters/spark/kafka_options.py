"""librdkafka's settings as options of Spark's Kafka source, which has the Java client. No message quotes a value."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import temporal as tp

_ALIKE = ("client.id", "client.rack", "isolation.level", "ssl.key.password", "ssl.endpoint.identification.algorithm")
_PEM = {
    "ssl.ca": ("truststore", "certificates"),
    "ssl.certificate": ("keystore", "certificate.chain"),
    "ssl.key": ("keystore", "key"),
}
_LOGIN_MODULES = {"PLAIN": "plain.PlainLoginModule"} | dict.fromkeys(
    ("SCRAM-SHA-256", "SCRAM-SHA-512"), "scram.ScramLoginModule"
)


def java_options(config: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings that tune librdkafka are left out. Those for security are translated, unless `given` has its own."""
    left = {name: str(value) for name, value in config.items()}
    java = {"isolation.level": "read_committed"} | {name: left.pop(name) for name in _ALIKE if name in left}
    if java.get("ssl.endpoint.identification.algorithm") == "none":
        java["ssl.endpoint.identification.algorithm"] = ""
    if "kafka.security.protocol" not in given:
        java |= _login(left) | _certificates(left)
        java["security.protocol"] = left.get("security.protocol", "plaintext").upper()
        if others := sorted(name for name in left if re.match(r"(enable\.)?(ssl|sasl)\.", name)):
            raise tp.QueryError(
                f"The Kafka setting {others[0]} has no counterpart on Spark. Leave it out, or give spark.TopicInput "
                "the Java client's own settings as options=, beginning with kafka.security.protocol."
            )
    return {f"kafka.{name}": value for name, value in java.items()} | dict(given)


def _login(left: dict[str, str]) -> dict[str, str]:
    spelling = "sasl.mechanisms" if "sasl.mechanisms" in left else "sasl.mechanism"
    if (mechanism := left.get(spelling, "").upper()) not in _LOGIN_MODULES:
        return {}
    del left[spelling]
    user, password = (re.sub(r'["\\]', r"\\\g<0>", left.pop(f"sasl.{name}", "")) for name in ("username", "password"))
    module = f"org.apache.kafka.common.security.{_LOGIN_MODULES[mechanism]}"
    return {
        "sasl.mechanism": mechanism,
        "sasl.jaas.config": f'{module} required username="{user}" password="{password}";',
    }


def _certificates(left: dict[str, str]) -> dict[str, str]:
    """Files are sent as their text, since the executors do not have them."""
    java: dict[str, str] = {}
    for name, (store, part) in _PEM.items():
        text, path = left.pop(f"{name}.pem", None), left.pop(f"{name}.location", None)
        try:
            text = text or (path and Path(path).read_text("utf-8"))
        except (OSError, UnicodeError):
            raise tp.QueryError(f"On Spark, the Kafka setting {name}.location must name one PEM file.") from None
        java |= {f"ssl.{store}.type": "PEM", f"ssl.{store}.{part}": text} if text else {}
    return java
