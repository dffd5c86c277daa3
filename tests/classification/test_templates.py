"""A call site's id follows its template, whatever data the program inserts."""

from importlib.resources import files
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt
from steproute_services.classification.templates.fingerprints import identify_call_site
from steproute_services.common.step_ids import StepSource, get_step_source

PASSAGES = [
    *files("steproute_services.classification.training").joinpath("passages.txt").read_text("utf-8").splitlines(),
    "You must return items within a month. Use the prepaid label.\n\nNever send cash.",
]
NAMES = ["Ann", "Bo Lindqvist", "María de la Cruz", "Dr. J. O'Neil", "李伟", "Jean-Luc van Dam", "Acme Bank"]
SYSTEM_TEMPLATES = [
    "You are a support agent for {name}. Answer politely.",
    "You are a travel agent. The customer is {name}. {name} prefers trains. Suggest one trip.",
    "You are a billing agent.\nCustomer: {name}\nTier: {word}\nHandle refunds only.",
    "You are helping {word} with an order. Be brief.",
    "Answer from the context.\n\nContext:\n{passage}\n\nCite your sources.",
    "You are a researcher.\n<documents>{passage}</documents>\nBe exact.",
    "You are a tutor. Use the passages below.\n\n{passage}",
    "You are a lawyer.\n## Retrieved documents\n{passage}\n## Instructions\nBe formal.",
    'You are a coach. Profile: {{"name": "{name}", "sport": "{word}"}}',
]
MESSAGE_TEMPLATES = [
    "Summarize this ticket: {passage}",
    "Translate the following text.\n\n{passage}",
    "You are an editor.\nRewrite this for {name}:\n{passage}",
    "Fasse den Text zusammen: {word}",
]


def identify_prompt(system="", user="Hello.", **fields):
    messages = [Message(role=ROLE_SYSTEM, text=system)] * bool(system) + [Message(role=ROLE_USER, text=user)]
    return identify_call_site(Prompt(messages=messages, **fields), messages)


def fill_template(template, seed):
    random = Random(seed)
    passage = " ".join(random.sample(PASSAGES, 3)).replace("\\n", "\n")
    return template.format(name=random.choice(NAMES), word=random.choice(["ann", "gold", "li wei"]), passage=passage)


@pytest.mark.parametrize("template", SYSTEM_TEMPLATES)
def test_inserted_data_does_not_change_a_system_prompts_call_site(template):
    assert len({identify_prompt(fill_template(template, seed), f"Question {seed}") for seed in range(40)}) == 1


@pytest.mark.parametrize("template", MESSAGE_TEMPLATES)
def test_inserted_data_does_not_change_a_first_messages_call_site(template):
    assert len({identify_prompt(user=fill_template(template, seed)) for seed in range(40)}) == 1


def test_inserted_text_that_opens_with_a_task_verb_is_not_an_instruction():
    tickets = ["the parcel is late", "reply sent twice", "answer still missing"]
    assert len({identify_prompt(user=f"Summarize this note. Ticket 12: {ticket}").id for ticket in tickets}) == 1


def test_calls_that_share_no_template_have_different_call_sites():
    preamble = "You are an assistant at Acme. Be polite. Never guess.\n" * 3
    call_sites = [
        *(identify_prompt(fill_template(template, 0)) for template in SYSTEM_TEMPLATES),
        *(identify_prompt(user=fill_template(template, 0)) for template in MESSAGE_TEMPLATES),
        *(identify_prompt(preamble + task) for task in ("Grade the essay.", "Plan the week.")),
        *(
            identify_prompt(f"You are a {role}.")
            for role in ("pirate", "Historian", "Poet", "Billing Agent", "Sales Agent")
        ),
        *(identify_prompt("You help.", tools=[{"name": name}]) for name in ("search", "refund")),
        *(identify_prompt("You help.", json_output={"schema_json": f'{{"{key}": {{}}}}'}) for key in ("plan", "grade")),
        *(identify_prompt("You are a helpful assistant.", user) for user in ("Say hi", "What has keys but no locks?")),
        *(
            identify_prompt(user=user)
            for user in ("Good morning!", "Prove that there is no largest prime.", "1 + 1", "{}")
        ),
    ]
    assert len({call_site.id for call_site in call_sites}) == len(call_sites)


def test_ids_are_readable_and_stable_across_releases():
    assert (
        identify_prompt("You are a support agent for Ann. Answer politely.").id
        == "support-agent-answer.fp2-167bfffae0e6"
    )
    assert (
        identify_prompt(user="Summarize this ticket: my password is swordfish").id
        == "summarize-ticket.fp2m-26ebb11263ab"
    )


@given(st.text(), st.text())
def test_any_prompt_gets_an_id_that_is_recognized_as_inferred(system, user):
    assert get_step_source(identify_prompt(system, user).id) in (StepSource.SYSTEM_TEMPLATE, StepSource.FIRST_MESSAGE)
