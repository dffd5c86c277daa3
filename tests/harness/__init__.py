"""Shared test helpers: a complete mesh, in one process or several; external servers; and polling."""

from tests.harness.meshes import Mesh, run_steproute, start_mesh
from tests.harness.polling import wait_until
from tests.harness.servers import require_dependency

__all__ = ["Mesh", "require_dependency", "run_steproute", "start_mesh", "wait_until"]
