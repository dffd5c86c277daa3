"""docs/analytics.md: its columns exist, its queries return rows, and its read-only user sees one workspace."""

import re
from contextlib import closing
from pathlib import Path

import clickhouse_connect
import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from steproute.common.v1.outcome_pb2 import Outcome
from steproute_services.analytics.migrate import apply_migrations
from steproute_services.analytics.schema import build_insert_settings, encode_protobuf_list
from steproute_services.outcomes.events import build_outcome_events
from tests.analytics.records import make_call, make_exploration, make_outcome, make_status_change

PAGE = (Path(__file__).parents[2] / "docs" / "analytics.md").read_text()
*QUERIES, GRANTS = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
VIEWS = dict(re.findall(r"^\| `(\w+)` \|[^|]+\|([^|]+)\|$", PAGE, re.MULTILINE))
# An engine that manages users, as a server does.
CONFIG = """<clickhouse>
    <format_schema_path>{0}/</format_schema_path>
    <access_control_improvements><allow_impersonate_user>1</allow_impersonate_user></access_control_improvements>
    <users_config>{0}/config.xml</users_config>
    <access_control_path>{0}/access</access_control_path>
    <profiles><default/></profiles>
    <users><default><password/><access_management>1</access_management></default></users>
</clickhouse>"""


@pytest.fixture(scope="module")
def connect(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clickhouse")
    (config := directory / "config.xml").write_text(CONFIG.format(directory))

    def open_client(**options):
        engine = {"interface": "chdb", "path": str(directory), "chdb_options": {"config-file": str(config)}}
        return closing(clickhouse_connect.get_client(**engine, **options))

    with open_client() as owner:
        owner.command("CREATE DATABASE steproute")
        with open_client(database="steproute", settings=build_insert_settings()) as writer:
            apply_migrations(writer)
            for workspace in ("acme", "other"):
                failed = {"model": "mid", "failure": {"reason": "ERROR_REASON_PROVIDER_FAILED"}}
                call_event = make_call(workspace, routing={"policies": ["low-cost"], "attempts": [failed]})
                unmatched_run_events = build_outcome_events(
                    workspace, [Outcome(run_id="unknown", success=True)], call_event.time_unix_micros
                )
                events_by_kind = {
                    "call": [call_event],
                    "outcome": [make_outcome(call_event, retried=True), *unmatched_run_events],
                    "discovery": [
                        make_exploration(call_event, 5),
                        make_status_change(call_event, "small", "confirmed"),
                    ],
                }
                for kind, events in events_by_kind.items():
                    writer.raw_insert(f"{kind}_inbox", insert_block=encode_protobuf_list(events), fmt="ProtobufList")
        yield lambda: open_client(database="steproute")


def test_documented_queries_return_rows(connect):
    with connect() as client:
        assert [bool(client.raw_query(query)) for query in QUERIES] == [True] * 10


def test_documented_columns_exist(connect):
    calls_columns = PAGE.partition("| In `calls` |")[2].partition("\n\n")[0]
    assert len(VIEWS) == 12
    with connect() as client:
        for view, columns in (VIEWS | {"calls": calls_columns}).items():
            actual_columns = {row[0] for row in client.query(f"DESCRIBE {view}").result_rows}
            assert set(re.findall(r"`(\w+)`", columns)) <= actual_columns, view


def test_analyst_has_read_only_access_to_one_workspace(connect):
    with connect() as client:
        for statement in GRANTS.strip().splitlines():
            client.command(statement)
        client.command("EXECUTE AS acme_analyst")
        for name in [*VIEWS.keys() - {"dead_letters"}, "call_records", "outcome_records"]:
            assert client.raw_query(f"SELECT DISTINCT workspace FROM {name}") == b"acme\n", name
        for statement in ("SELECT * FROM dead_letters", "TRUNCATE call_records", "SET readonly = 0"):
            with pytest.raises(DatabaseError, match=r"ACCESS_DENIED|READONLY|identifier `workspace`"):
                client.command(statement)
