"""Runs the benchmarks that are named, or all of them: python -m tests.benchmarks [NAME ...]"""

import subprocess
import sys

NAMES = ("race", "latency", "growth", "concurrent_windows", "patterns", "skew", "optimism", "spark_windows")
NAMES += ("analytics", "sketches", "kafka_read", "service", "micro_batches")

if unknown := set(sys.argv[1:]) - set(NAMES):
    sys.exit(f"There is no benchmark {min(unknown)!r}. They are: {', '.join(NAMES)}.")
for name in sys.argv[1:] or NAMES:
    print(f"\n## {name}\n", flush=True)
    # A process each, so that none inherits another's heap or threads.
    subprocess.run([sys.executable, "-W", "ignore", "-m", f"{__package__}.{name}"], check=True)
