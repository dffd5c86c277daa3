"""The envelope of discovery's own events."""

from steproute.events.v1.events_pb2 import Event
from steproute_services.common.ids import generate_id


def build_discovery_event(workspace: str, agent: str, step_id: str, now: float) -> Event:
    event = Event(id=generate_id("discovery"), time_unix_micros=int(now * 1e6), workspace=workspace)
    event.discovery.agent, event.discovery.step_id = agent, step_id
    return event
