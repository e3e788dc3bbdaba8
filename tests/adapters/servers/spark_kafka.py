"""Spark's Kafka connector. As a script, it fetches the jars: python -m tests.adapters.servers.spark_kafka"""

from adapters.spark.kafka_source import PACKAGE
from tests.adapters.servers import maven

JARS = maven.CACHE / PACKAGE.partition(":")[2].replace(":", "-")
_NOT_IN_SPARK = ("spark-sql-kafka", "spark-token-provider-kafka", "kafka-clients", "commons-pool2")


def add_connector(session):
    maven.require(JARS, __name__)
    for jar in JARS.iterdir():
        if jar.name.startswith(_NOT_IN_SPARK):
            session.sql(f"ADD JAR '{jar}'")


if __name__ == "__main__":
    maven.fetch(JARS, PACKAGE)
