"""The Python packages, installed in each way that a user might."""

import sys

import pytest

from tests.sdk.consumers import copy_checkout, run_shell

SHARED_TYPES_SCRIPT = """
from steproute.router.v1 import router_pb2
import steproute_services
from steproute_client import messages
assert router_pb2.RouteRequest is messages.RouteRequest
"""
SOURCES = {
    "wheel": ("$STEPROUTE/dist/steproute_client-*.whl", "$STEPROUTE/dist/steproute-*.whl"),
    "path": ("$STEPROUTE/sdk/python", "$STEPROUTE"),
    "git": ("git+file://$STEPROUTE#subdirectory=sdk/python", "git+file://$STEPROUTE"),
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    checkout = copy_checkout(tmp_path_factory.mktemp("checkout"))
    commit = "git -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test"
    # The client's wheel is made from its source archive.
    run_shell(f"git init -q; git add .; {commit}; uv build -o dist sdk/python; uv build --wheel", checkout, checkout)
    return checkout


@pytest.fixture
def run_in_venv(checkout, tmp_path):
    run_shell(f"uv venv --python {sys.executable} venv", tmp_path, checkout)
    return lambda script: run_shell(script, tmp_path, checkout)


@pytest.mark.parametrize("source", SOURCES)
def test_the_client_installs_alone_and_shares_no_file_with_the_server(run_in_venv, source):
    client, server = SOURCES[source]
    installed = run_in_venv(f"uv pip install {client}; venv/bin/python -c 'import steproute_client'; uv pip freeze")
    assert "grpcio" in installed
    assert not any(name in installed for name in ("chdb", "aiokafka", "sqlalchemy", "granian", "httpx"))

    run_in_venv(f"uv pip install --no-deps {server}; venv/bin/python -c '{SHARED_TYPES_SCRIPT}'")
    files = "cut -d, -f1 venv/lib/*/site-packages/steproute*.dist-info/RECORD"
    assert "steproute_client/py.typed" in run_in_venv(files)
    assert run_in_venv(f"{files} | sort | uniq -d") == ""


def test_the_stubs_install_alone(run_in_venv):
    run_in_venv("uv pip install $STEPROUTE/gen/python; venv/bin/python -c 'import steproute.admin.v1.admin_pb2_grpc'")
