"""Starts a Ray instance, and sweeps on it.

Run it in a network of its own. Its arguments are Ray's folder and the sweep's keywords, as JSON.
"""

import json
import os
import socket
import sys
from unittest.mock import patch

# The first stops Ray from finding its address by way of a public DNS server. It is read on import.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
os.environ |= {"RAY_TMPDIR": sys.argv[1], "RAY_AUTH_MODE": "disabled", "ORT_DISABLE_TELEMETRY": "1"}

from ray._private.node import Node
from ray._private.parameter import RayParams

import kilotick

assert [name for _, name in socket.if_nameindex()] == ["lo"]
parameters = RayParams(
    node_ip_address="127.0.0.1",
    num_cpus=1,
    num_gpus=0,
    resources={"TPU": 0},
    object_store_memory=80 * 2**20,
    include_dashboard=False,
    include_log_monitor=False,
    no_monitor=True,
)
# This server asks the clouds' metadata addresses where it runs, even with dashboard and statistics off.
with patch.object(Node, "start_api_server"):
    head = Node(parameters, head=True)
kilotick.sweep(**json.loads(sys.argv[2]), cluster=head.gcs_address)
