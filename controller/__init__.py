"""What runs on the robot: its description, tasks, guard, policy, loop and log."""

import os

# Unless this is set before its import, onnxruntime keeps a device id, and starts threads in the control loop
# that report its use to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
