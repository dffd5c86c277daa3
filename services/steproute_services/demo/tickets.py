"""The sample agent's workload: support tickets, the four steps that handle one, and their expected completions."""

import re
from collections.abc import Callable
from typing import NamedTuple

_PROBLEMS = (
    ("kettle", "arrived with a cracked lid", "damaged", "send a replacement"),
    ("desk lamp", "has not arrived after three weeks", "missing", "trace the parcel"),
    ("backpack", "was charged to my card twice", "billing", "refund the second charge"),
    ("keyboard", "came with the wrong layout", "wrong item", "arrange an exchange"),
)
_ORDER_PATTERN = re.compile(r"on order A-(\d{1,9})\b")
_SYSTEM_PROMPT = (
    "You work on the help desk of a shop that sells household goods. Be brief and polite. Never promise a delivery "
    "date. Goods that arrive damaged are replaced, parcels that are late are traced with the carrier, a double charge "
    "is refunded to the same card, and a wrong item is exchanged at the shop's expense."
)


class Ticket(NamedTuple):
    number: int
    item: str
    problem: str
    queue: str
    remedy: str

    @classmethod
    def from_number(cls, number: int) -> Ticket:
        return cls(number, *_PROBLEMS[number % len(_PROBLEMS)])

    @property
    def text(self) -> str:
        return f"The {self.item} on order A-{self.number} {self.problem}. Can you help?"


class Task(NamedTuple):
    step_id: str
    parent: str
    skill: int
    """The minimum skill of a simulated model that completes the task correctly."""
    request: str
    build_expected_completion: Callable[[Ticket], str]
    is_error_prone: bool = False
    """Whether a model with less skill fails only on some tickets, which differ by model."""

    def build_messages(self, ticket: Ticket) -> list[dict[str, str]]:
        return [
            {"role": "system", "content": _SYSTEM_PROMPT},
            {"role": "user", "content": f"{self.request}\n{ticket.text}"},
        ]


TASKS = (
    Task(
        "triage", "", 1, "Classify this ticket: damaged, missing, billing or wrong item.", lambda ticket: ticket.queue
    ),
    Task(
        "find_order",
        "triage",
        2,
        "Extract the order number and the item as JSON.",
        lambda ticket: f'{{"order": "A-{ticket.number}", "item": "{ticket.item}"}}',
    ),
    Task(
        "plan_remedy",
        "triage",
        4,
        "Plan the steps that resolve this ticket, in order.",
        lambda ticket: f"1. Check order A-{ticket.number}. 2. {ticket.remedy.capitalize()}. 3. Tell the customer.",
    ),
    Task(
        "draft_reply",
        "plan_remedy",
        3,
        "Write the reply to this customer.",
        lambda ticket: (
            f"We are sorry about your {ticket.item}. We will {ticket.remedy} today, and write when it is done."
        ),
    ),
)
CASCADE_TASK = Task(
    "set_priority",
    "",
    4,
    "Rate this ticket's priority, from 1 to 5.",
    lambda ticket: str(ticket.number % 5 + 1),
    is_error_prone=True,
)


def parse_prompt(text: str) -> tuple[Task, Ticket] | None:
    """Return the task and the ticket that `text` was built from, or None."""
    order = _ORDER_PATTERN.search(text)
    task = next((task for task in (*TASKS, CASCADE_TASK) if task.request in text), None)
    return (task, Ticket.from_number(int(order[1]))) if task and order else None
