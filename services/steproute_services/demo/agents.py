"""The demo's programs. They use the HTTP API, as any agent would."""

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

import httpx

from steproute_services.common.errors import StartupError
from steproute_services.demo.tickets import TASKS, Task, Ticket

_NOTES = "Sales of lamps rose in the north while returns fell, and the carrier's delays grew shorter each week. "
_RESEARCH_CALLS = (
    ("outline", "", "cap:balanced", "planner", "Plan a report on return rates in region {n}, step by step."),
    ("read_source", "outline", "auto", "summariser", "Summarize source {n}a: " + _NOTES * 6),
    ("read_source", "outline", "auto", "summariser", "Summarize source {n}b: " + _NOTES * 30),
    ("read_source", "outline", "auto", "summariser", "Summarize our returns policy: " + _NOTES),
    ("write_query", "outline", "auto", "coder", "Write a SQL query for the return rate of region {n} by month."),
    ("review", "write_query", "cap:balanced", "critic", "Does the query for region {n} meet the brief?"),
    ("translate", "outline", "auto", None, "Translate the findings for region {n} into French: " + _NOTES),
)


class StepResponse(NamedTuple):
    step_id: str
    routing: dict[str, Any]
    is_correct: bool


class DemoAgents:
    def __init__(self, client: httpx.AsyncClient, keys: Mapping[str, str]) -> None:
        self._client = client
        self._keys = keys
        self._ticket_numbers = itertools.count(1000)

    async def handle_ticket(self, tasks: Sequence[Task] = TASKS, *, report: bool) -> list[StepResponse]:
        """Perform one run of `support-bot`. With `report`, also report each completion as accepted or rejected."""
        ticket, run = Ticket.from_number(next(self._ticket_numbers)), {"id": f"ticket-{uuid4().hex[:12]}"}
        responses = []
        for task in tasks:
            step = {"id": task.step_id, "parent": task.parent}
            annotations = {"run": run, "step": step, "user": f"customer-{ticket.number % 7}"}
            completion = await self._request_completion("HELPDESK", "auto", task.build_messages(ticket), annotations)
            is_correct = completion["choices"][0]["message"]["content"] == task.build_expected_completion(ticket)
            responses.append(StepResponse(task.step_id, completion["routing"], is_correct))
        if report:
            await self._report_outcomes(
                "HELPDESK", {response.routing["call_id"]: response.is_correct for response in responses}
            )
        return responses

    async def run_research(self, number: int) -> None:
        """Perform one run of `research-bot`, which reads its sources in parallel."""
        shared = {"run": {"id": f"report-{uuid4().hex[:12]}"}, "user": f"analyst-{number % 3}"}
        for _, calls in itertools.groupby(_RESEARCH_CALLS, lambda call: call[0]):
            async with asyncio.TaskGroup() as siblings:
                for step_id, parent, model, kind, text in calls:
                    step = {"id": step_id, "parent": parent, "kind": kind}
                    siblings.create_task(
                        self._request_completion("NOTEBOOK", model, text.format(n=number), {**shared, "step": step})
                    )

    async def request_digest(self, number: int) -> None:
        """Make one call of `digest-bot`, which pins its model and sends no annotations. Half its runs are a holdout."""
        notes = _NOTES * (2 + number % 13)
        completion = await self._request_completion(
            "LEGACY", "sim-flagship", f"Write the digest for week {number}: {notes}", {}
        )
        await self._report_outcomes("LEGACY", {completion["id"]: True})

    async def send_blocked_call(self) -> None:
        body = {"model": "auto", "messages": [{"role": "user", "content": "Refactor this Python function for me."}]}
        await self._post_json("LEGACY", "/v1/chat/completions", body, expected_status=httpx.codes.FORBIDDEN)

    async def _request_completion(
        self, key_name: str, model: str, messages: str | list[dict[str, str]], annotations: object
    ) -> Any:
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        return await self._post_json(
            key_name, "/v1/chat/completions", {"model": model, "messages": messages, "steproute": annotations}
        )

    async def _report_outcomes(self, key_name: str, accepted_by_call_id: Mapping[str, bool]) -> None:
        outcomes = [
            {"call_id": call_id, "verdict": "accepted" if good else "rejected"}
            for call_id, good in accepted_by_call_id.items()
        ]
        await self._post_json(key_name, "/v1/outcomes", outcomes)

    async def _post_json(self, key_name: str, path: str, body: object, expected_status: int = httpx.codes.OK) -> Any:
        response = await self._client.post(path, json=body, headers={"authorization": f"Bearer {self._keys[key_name]}"})
        if response.status_code != expected_status:
            raise StartupError(f"The demo's call to {path} got {response.status_code}: {response.text}")
        return response.json()
