from functools import partial

from steproute_services.mesh.node import Node
from steproute_services.router.console.files import load_files, serve_file
from steproute_services.router.console.rpcs import RPC_PATH_PREFIX, call_rpc
from steproute_services.router.http.routes import Routes


def build_console_routes(node: Node) -> Routes:
    files = {("GET", path): partial(serve_file, file) for path, file in load_files().items()}
    return {**files, ("POST", f"{RPC_PATH_PREFIX}/*"): partial(call_rpc, node)}
