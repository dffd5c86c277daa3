"""Passed-through fields cannot raise a call's output above what a cap or a budget covers."""

from tests.harness import start_mesh
from tests.providers import chat, run_provider

CASES = [
    ({"n_predict": 90_000}, {"n_predict": 100}),
    ({"n_predict": -1}, {"n_predict": 100}),
    ({"n_predict": 50}, {"n_predict": 50}),
    ({"max_new_tokens": "90000"}, {"max_new_tokens": 100}),
    ({"best_of": 5}, {"best_of": None}),
    ({"best_of": 1}, {"best_of": 1}),
]


async def test_output_fields_are_limited_only_under_a_cap_or_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(chat, "EXTRA_FIELDS", {"n_predict", "max_new_tokens", "best_of"})
    async with run_provider("openai-compatible") as server:
        workspace = {
            "name": "acme",
            "keys": [{"name": "app"}],
            "providers": [server.build_config("local")],
            "models": [{"name": "small", "provider": "local", "usd_per_mtok": {"input": 1, "output": 2}}],
            "policies": [{"name": "cap", "when": {"agent": "capped"}, "max_cost_usd": 1}],
            "budgets": [{"name": "budget", "scope": "agent", "subject": "budgeted", "limit_usd": 1}],
        }
        request = {"model": "small", "max_tokens": 100, "messages": [{"role": "user", "content": "Hi"}]}
        async with start_mesh({"workspaces": [workspace]}, tmp_path) as started:
            for fields, limited in CASES:
                for agent, expected in (("capped", limited), ("budgeted", limited), ("unlimited", fields)):
                    body = request | fields | {"steproute": {"agent": agent}}
                    response = await started.http.post("/v1/chat/completions", json=body)

                    (name,) = fields
                    assert {name: server.requests[-1].body.get(name)} == expected
                    assert any(name in note for note in response.json()["routing"]["notes"]) == (expected != fields)
