"""docs/api.md. `.ci/generated` checks that it is current."""

import re

from steproute_services.mesh.methods import get_required_access, get_service_descriptor
from steproute_services.mesh.settings import SERVICES
from tests.sdk.consumers import ROOT

PAGE = (ROOT / "docs/api.md").read_text()


def test_it_lists_the_public_rpcs_and_no_others():
    sections = re.findall(r"^## (\w+Service)\n(.*?)(?=^## )", PAGE, re.M | re.S)
    listed = {(service, rpc) for service, table in sections for rpc in re.findall(r"^\| `(\w+)`", table, re.M)}
    services = map(get_service_descriptor, SERVICES)
    assert listed == {
        (service.name, rpc.name) for service in services for rpc in service.methods if get_required_access(rpc)
    }


def test_every_link_has_one_heading():
    anchors = [title.lower().replace(".", "") for title in re.findall(r"^#+ (.*)", PAGE, re.M)]
    assert len(anchors) == len(set(anchors))
    assert set(re.findall(r"\]\(#(\w+)\)", PAGE)) <= set(anchors)
