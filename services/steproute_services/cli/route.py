"""`steproute route`: send one prompt."""

import json
import sys
from typing import TYPE_CHECKING

import click

from steproute_services.cli.connection import Connection, with_connection
from steproute_services.cli.output import escape_unprintable

if TYPE_CHECKING:
    from steproute.common.v1.routing_pb2 import Routing


@click.command("route")
@click.argument("prompt")
@click.option("--model", default="auto", show_default=True, help="auto, cap:<alias>, discover, or a model's name.")
@click.option("--system", default="", help="A system prompt.")
@click.option("--agent", default="", help="The agent that makes the call.")
@click.option("--step", default="", help="The step's id.")
@click.option("--decide", is_flag=True, help="Show the decision, and call no model.")
@click.option("--json", "as_json", is_flag=True, help="Print the answer and its routing block as one JSON object.")
@with_connection
def command(
    connection: Connection, prompt: str, model: str, system: str, agent: str, step: str, decide: bool, as_json: bool
) -> None:
    """Send PROMPT (- for standard input), and show how it was routed."""
    from steproute.common.v1.annotations_pb2 import Annotations, Step
    from steproute.common.v1.conversation_pb2 import ROLE_SYSTEM, ROLE_USER, Message, Prompt
    from steproute.router.v1.router_pb2 import DecideRequest, RouteRequest
    from steproute.router.v1.router_pb2_grpc import RouterServiceStub
    from steproute_services.router.http.routing_block import encode_routing

    if not connection.key:
        raise click.ClickException("A call needs a workspace's key: give --key, or set STEPROUTE_KEY.")
    try:
        user_message = Message(
            role=ROLE_USER, text=sys.stdin.buffer.read().decode("utf-8-sig") if prompt == "-" else prompt
        )
        messages = Prompt(messages=[Message(role=ROLE_SYSTEM, text=system), user_message] if system else [user_message])
    except UnicodeError:
        raise click.ClickException("The prompt is not UTF-8 text.") from None
    annotations = Annotations(agent=agent, step=Step(id=step))
    router = connection.create_stub(RouterServiceStub)
    if decide:
        text, routing = "", router.Decide(DecideRequest(model=model, prompt=messages, annotations=annotations)).routing
    else:
        response = router.Route(RouteRequest(model=model, prompt=messages, annotations=annotations))
        text, routing = response.text, response.routing
    if as_json:
        click.echo(json.dumps({"text": text, "routing": encode_routing(routing)}))
    else:
        click.echo(escape_unprintable(f"{text}\n\n{_format_routing(routing)}".lstrip("\n")))


def _format_routing(routing: Routing) -> str:
    from steproute_services.common.enum_codec import CLASSIFIER_SOURCE, STEP_CLASS, TASK_TYPE, TIER
    from steproute_services.common.pricing import to_dollars

    labels, receipt = routing.labels, routing.receipt
    lines = [
        f"model   {routing.model} at {routing.deployment or routing.provider}",
        f"labels  {TASK_TYPE.names[labels.task_type]} · complexity {labels.complexity} · "
        f"via {CLASSIFIER_SOURCE.names[labels.source]} · step {STEP_CLASS.names[labels.step_class] or 'none'} · "
        f"tier {TIER.names[routing.tier]}",
        f"reason  {routing.reason}",
        *(f"note    {note}" for note in routing.notes),
    ]
    if routing.call_id:
        saving = f"saving ${to_dollars(receipt.saving_nano_usd):f} on {receipt.baseline}"
        cost = f"${to_dollars(routing.cost_nano_usd):f}, {saving}"
        lines += [f"cost    {cost if routing.HasField('cost_nano_usd') else 'unknown'}", f"call    {routing.call_id}"]
    return "\n".join(lines)
