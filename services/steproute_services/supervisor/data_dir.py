"""The data directory: a mesh's data, secrets, lock and current addresses."""

import fcntl
import json
import os
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from click import ClickException

# After `up` is killed, its services hold the lock briefly until they exit.
LOCK_TIMEOUT_SECONDS = 2.0


@dataclass(frozen=True)
class MeshInfo:
    """The addresses and process ids of a running mesh. The field names are the keys of `mesh.json`."""

    http_url: str
    grpc_address: str
    service_token: str = field(repr=False)
    pid: int
    pids: dict[str, int] = field(default_factory=dict)
    """Each service's process, unless all run in `pid`."""
    addresses: dict[str, str] = field(default_factory=dict)
    """Each such process's gRPC address."""
    tls_address: str = ""
    """The router's public gRPC port, if that has TLS. `grpc_address` is then a second one, on loopback."""


class DataDir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock_path = path / "lock"
        self._mesh_info_path = path / "mesh.json"

    def create(self) -> None:
        """Create the directory with mode 0700 if it is missing, and check that it is writable."""
        with self._translate_errors():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()

    @contextmanager
    def acquire_lock(self) -> Iterator[int]:
        """Lock the directory against another `up`, and yield the lock's descriptor for the services to inherit."""
        self.create()
        with self._translate_errors():
            lock = self._lock_path.open("a")
        with lock:
            deadline = time.monotonic() + LOCK_TIMEOUT_SECONDS
            while not _try_lock(lock.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    mesh_info = self.read_mesh_info()
                    owner = f" (process {mesh_info.pid}, {mesh_info.http_url})" if mesh_info else ""
                    raise ClickException(f"Another Steproute{owner} uses {self.path}. Stop it, or give --data-dir.")
                time.sleep(0.05)
            self._mesh_info_path.unlink(missing_ok=True)
            try:
                yield lock.fileno()
            finally:
                self._mesh_info_path.unlink(missing_ok=True)

    def get_or_create_secret(self, name: str) -> str:
        """Return the secret in the file `name`, generating it if missing. Concurrent processes get the same value."""
        file = self.path / name
        with self._translate_errors():
            if not file.exists():
                temporary_file = self._write_temporary_file(secrets.token_urlsafe(32))
                with suppress(FileExistsError):
                    os.link(temporary_file, file)
                temporary_file.unlink()
            secret = file.read_text().strip()
        if not secret:
            raise ClickException(f"{file} is empty. Restore it, or delete it to generate a new secret.")
        return secret

    def write_mesh_info(self, mesh_info: MeshInfo) -> None:
        self._write_temporary_file(json.dumps(asdict(mesh_info), indent=2)).replace(self._mesh_info_path)

    def read_mesh_info(self) -> MeshInfo | None:
        """Return the running mesh's details, or `None` if it is not yet ready or has exited."""
        with self._translate_errors(), suppress(FileNotFoundError), self._lock_path.open() as lock:
            if not _try_lock(lock.fileno(), fcntl.LOCK_SH):
                return MeshInfo(**json.loads(self._mesh_info_path.read_text()))
        return None

    def _write_temporary_file(self, text: str) -> Path:
        with tempfile.NamedTemporaryFile("w", dir=self.path, delete=False) as temporary_file:
            temporary_file.write(text + "\n")
            temporary_file.flush()
            os.fsync(temporary_file.fileno())
        return Path(temporary_file.name)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ClickException(f"Cannot use the data directory {self.path}: {error.strerror}.") from None


def _try_lock(descriptor: int, lock_mode: int) -> bool:
    try:
        fcntl.flock(descriptor, lock_mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
