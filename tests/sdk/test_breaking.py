"""`.ci/breaking`, run on edited copies of the protos."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VIOLATION_EXIT_CODE = 100


def check_edited_protos(directory, file_name, old_text, new_text):
    protos = shutil.copytree(ROOT / "protos", directory / "protos")
    path = protos / "steproute" / file_name
    assert old_text in path.read_text()
    path.write_text(path.read_text().replace(old_text, new_text))
    return subprocess.run([ROOT / ".ci/breaking", protos], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text", "expected_message"),
    [
        ("router/v1/router.proto", "rpc Decide(", "rpc Plan(", 'RPC "Decide"'),
        ("router/v1/router.proto", "ACCESS_CALLER", "ACCESS_UNSPECIFIED", "no longer public"),
        ("common/v1/labels.proto", "uint32 complexity = 2", "string complexity = 2", "changed type"),
        ("common/v1/errors.proto", "ERROR_REASON_BLOCKED", "ERROR_REASON_DENIED", "changed name"),
        ("events/v1/events.proto", "string door = 14", "string ingress = 14", 'from "door" to "ingress"'),
        ("admin/v1/state.proto", "bytes previous_sha256 = 3", "bytes previous_sha256 = 99", "was deleted"),
        ("admin/v1/state.proto", "message State ", "message Stored ", 'message "State"'),
    ],
)
def test_change_to_public_or_stored_type_fails(tmp_path, file_name, old_text, new_text, expected_message):
    result = check_edited_protos(tmp_path, file_name, old_text, new_text)
    assert result.returncode == VIOLATION_EXIT_CODE, result.stderr
    assert expected_message in result.stdout


@pytest.mark.parametrize(
    ("file_name", "old_text", "new_text"),
    [
        ("adapter/v1/adapter.proto", "DispatchRequest", "SendRequest"),
        ("policy/v1/policy.proto", "rpc Reserve(", "rpc Allocate("),  # in a service that also has public RPCs
        ("common/v1/labels.proto", "uint32 complexity = 2;", "uint32 complexity = 2; bool added = 999;"),
    ],
)
def test_internal_or_additive_change_passes(tmp_path, file_name, old_text, new_text):
    result = check_edited_protos(tmp_path, file_name, old_text, new_text)
    assert result.returncode == 0, result.stdout + result.stderr
