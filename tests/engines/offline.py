"""Starts Spark or Ray small, with their reports off, where only the loopback interface exists.

`command` gives a process namespaces of its own. The one for processes ends all that the engine
started. `spark` and `ray` refuse to start anywhere else.
"""

import os
import socket
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
WORKERS = 2


def command(*arguments):
    """The command that runs Python with these arguments. It needs Linux, unshare and ip."""
    spaces = [
        "--map-root-user",
        "--net",
        "--uts",
        "--pid",
        "--mount-proc",
        "--fork",
        "--kill-child",
    ]
    prepare = 'PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && hostname localhost && "$@"'
    return ["unshare", *spaces, "sh", "-c", prepare, "sh", sys.executable, *arguments]


def attempts_to_leave():
    """How often a process in this namespace has asked for an address that is not loopback."""
    names, counts = map(str.split, Path("/proc/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


@contextmanager
def _home():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("an engine may start only under tests.engines.offline.command")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
        os.environ.update(HOME=home, PYTHONPATH=os.pathsep.join(paths))
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        yield Path(home)


@contextmanager
def spark(attempts=1):
    with _home() as home:
        os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
        os.environ["PYSPARK_PYTHON"] = sys.executable
        from pyspark.sql import SparkSession

        settings = {
            "spark.master": f"local[{WORKERS},{attempts}]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "1g",
            "spark.local.dir": str(home),
            "spark.sql.warehouse.dir": str(home / "warehouse"),
            "spark.sql.shuffle.partitions": WORKERS,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as session:
            yield session


@contextmanager
def ray():
    with _home() as home:
        # Without this file Ray asks for the clouds' metadata, even with reports off.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            RAY_USAGE_STATS_ENABLED="0",
            RAY_DATA_USAGE_DISABLED="1",
            RAY_DATA_DISABLE_PROGRESS_BARS="1",
            # On any system, this stops Ray from finding its own address by a route to the internet.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        )
        import ray
        from ray._private.accelerators import get_all_accelerator_resource_names

        with ray.init(
            address="local",
            num_cpus=WORKERS,
            num_gpus=0,
            # Ray does not look for an accelerator whose count it is given.
            resources=dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
            object_store_memory=512 << 20,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=str(home),
        ):
            yield ray
