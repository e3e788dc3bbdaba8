"""Logins, rights and secrets, against a real broker."""

import zipfile

import pytest
from typer.testing import CliRunner

import temporal as tp
from adapters import kafka
from adapters.cli.commands import app
from adapters.runner import Runner
from tests.adapters.kafka.support import LOGIN, ON_THE_BROKER, ROWS, Service
from tests.adapters.servers.kafka import PASSWORD

pytestmark = ON_THE_BROKER


@pytest.fixture
def service(broker, tmp_path):
    """The user may read its topic, and nothing else."""
    made = Service(broker, tmp_path)
    broker.allow("topic", made.topic, "read")
    made.send(range(10))
    return made


def command(folder, *arguments, **environment):
    (folder / "q.py").write_text("from tests.adapters.kafka.support import ROWS")
    return CliRunner().invoke(app, ["run", f"{folder}/q.py", *map(str, arguments)], env=environment)


def test_reading_needs_no_right_to_any_group(broker, service):
    assert service.run(servers=broker.secured_servers, config=LOGIN).read == 10


def test_a_group_that_is_refused_stops_nothing(broker, service):
    with pytest.warns(tp.TemporalWarning, match="could not be committed to the group 'theirs'"):
        assert service.run(servers=broker.secured_servers, config=LOGIN, group="theirs").read == 10


def test_a_sink_says_at_its_start_which_rights_it_lacks(broker, service, tmp_path):
    topic = broker.create_topic()
    broker.allow("topic", topic, "write")

    def run(config=LOGIN, **options):
        sink = kafka.TopicSink(broker.secured_servers, topic, config=config, **options)
        return Runner(ROWS, kafka.Topic(broker.servers, service.topic), sink, tmp_path / "state").run("end")

    with pytest.raises(tp.DataError, match=r"(?i)transactional.?id authorization.*exactly_once=False"):
        run()
    broker.allow("transactional_id", topic, "write")
    with pytest.raises(tp.DataError, match="rights to read the topic"):
        run(LOGIN | {"transactional.id": topic})
    run(exactly_once=False)
    assert len(broker.messages(topic)) == 10


def test_the_command_logs_in_from_a_file_and_the_environment(broker, service, tmp_path, capfd):
    settings, address = tmp_path / "client.properties", f"kafka://{broker.secured_servers}/{service.topic}"
    settings.write_text("# the login\n" + "".join(f"{k} = {v}\n" for k, v in LOGIN.items() if v != PASSWORD))
    flags = ["--kafka-config", settings, "--checkpoint", tmp_path / "state", "-o", tmp_path / "out.jsonl"]

    refused = command(tmp_path, f"{address}?timeout=2s", *flags, SPANWISE_KAFKA_SASL_PASSWORD="wrong-secret")
    assert refused.exit_code == 1
    assert "Invalid username or password" in " ".join(refused.output.split())
    done = command(tmp_path, f"{address}?idle=5", *flags, SPANWISE_KAFKA_SASL_PASSWORD=PASSWORD)
    assert "10 rows read" in done.output

    with zipfile.ZipFile(tmp_path / "state" / "checkpoint.zip") as checkpoint:
        stored = b"".join(map(checkpoint.read, checkpoint.namelist())).decode("latin-1")
    seen = "".join([stored, refused.output, done.output, *capfd.readouterr()])
    assert PASSWORD not in seen
    assert "wrong-secret" not in seen


@pytest.mark.parametrize(
    ("address", "settings", "said"),
    [
        ("kafka://me:hunter2@{servers}/in", "", "--kafka-config"),
        ("kafka://{servers}/in?sasl.password=hunter2", "", "--kafka-config"),
        ("kafka://{servers}/in", "sasl.username=me\nsasl.password hunter2", "line 2"),
        ("kafka://{servers}/in", "sasl.pasword=hunter2", "sasl.pasword"),
        ("kafka://{servers}/in", "sasl.password=hunter2\nsecurity.protocol=hunter2", "security.protocol"),
    ],
)
def test_a_mistake_does_not_show_the_password(broker, tmp_path, address, settings, said):
    (tmp_path / "settings").write_text(settings)
    done = command(tmp_path, address.format(servers=broker.servers), SPANWISE_KAFKA_CONFIG=str(tmp_path / "settings"))
    assert done.exit_code == 2
    assert said in done.output
    assert "hunter2" not in done.output
