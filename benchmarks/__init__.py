"""Importing `controller` first keeps onnxruntime's telemetry off for the peers too."""

import controller  # noqa: F401
