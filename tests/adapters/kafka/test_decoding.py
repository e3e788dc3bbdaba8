"""`decode=`, against a real broker."""

import datetime
import decimal
import io
import json

import fastavro
import pytest

import temporal as tp
from adapters import kafka
from adapters.runner import Runner
from tests.adapters.kafka.support import ON_THE_BROKER, Service
from tests.adapters.runner.support import lines

pytestmark = ON_THE_BROKER
FIELDS = {
    "at": {"type": "long", "logicalType": "timestamp-millis"},
    "price": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
    "code": ["null", "string"],
    "raw": "bytes",
    "tags": {"type": "array", "items": "long"},
}
SALE = {"type": "record", "name": "Sale", "fields": [{"name": name, "type": kind} for name, kind in FIELDS.items()]}


def test_avro_values_keep_their_types_across_a_restart(broker, tmp_path):
    topic, results, noon = broker.create_topic(), [], datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)
    sales = [
        {"at": noon, "price": decimal.Decimal("1.50"), "code": None, "raw": b"\xff", "tags": []},
        {"at": noon, "price": decimal.Decimal("12345.67"), "code": "007", "raw": b"", "tags": [1]},
    ]
    feed = kafka.Topic(broker.servers, topic, decode=lambda value: fastavro.schemaless_reader(io.BytesIO(value), SALE))
    for sale, until in zip(sales, ("idle", "end"), strict=True):
        fastavro.schemaless_writer(encoded := io.BytesIO(), SALE, sale)
        broker.send(topic, [encoded.getvalue()])
        Runner(tp.points("a", time="at"), feed, results.extend, tmp_path).run(until)
    assert [change.payload for change in results if isinstance(change, tp.Insert)] == sales


def test_what_cannot_be_decoded_is_a_dead_letter(broker, tmp_path):
    service = Service(broker, tmp_path)
    rows = [{"t": 1, "v": [1]}, {"t": "x"}, b"null", b"[]", b"{", None, {"t": 2, "v": ["a"]}, {"t": 2**70}, {"t": 3}]
    broker.send(service.topic, rows)
    service.run(until="end", decode=json.loads)
    assert service.written() == [1, 3]
    places = [letter["place"] for letter in lines(tmp_path / "state" / "dead_letters.jsonl")]
    assert places == [f"{service.topic}, partition 0, offset {offset}" for offset in (1, 3, 4, 5, 6, 7)]


def test_a_registry_that_is_away_loses_no_message(broker, tmp_path):
    def decode(value):
        raise ConnectionRefusedError

    service = Service(broker, tmp_path)
    service.send([1])
    with pytest.raises(ConnectionRefusedError):
        service.run(decode=decode)
    assert service.run(until="end", decode=json.loads).written == 1
