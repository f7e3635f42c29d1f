"""Two Ray nodes on loopback. As a program, it prints their address and runs until its input closes.

A line of input removes the node that has GPUs.
"""

import os
import secrets
import subprocess
import sys
from contextlib import contextmanager


@contextmanager
def two_nodes(home):
    """Gives the address, the process, and the environment that a driver needs."""
    # Without this file Ray asks cloud metadata addresses where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token"}
    settings["RAY_AUTH_TOKEN"] = secrets.token_hex()
    settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # Keeps every node on loopback.
    settings |= {"TMPDIR": str(home), "RAY_TMPDIR": "/tmp"}  # The paths of its sockets must be short.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, __file__], cwd=home, env=os.environ | settings, **pipes) as process:
        yield next(line.strip() for line in process.stdout if line.startswith("127.0.0.1:")), process, settings


if __name__ == "__main__":
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
        with_gpus = cluster.add_node(num_cpus=1, num_gpus=2, node_ip_address="127.0.0.1")
        print(cluster.address, flush=True)
        if sys.stdin.readline():
            cluster.remove_node(with_gpus)
            sys.stdin.read()
    finally:
        cluster.shutdown()
