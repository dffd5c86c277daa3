# Sourced by the other scripts in this directory.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# State of the running test servers. Set STEPROUTE_TEST_SERVERS to another directory for a separate set.
servers_directory=${STEPROUTE_TEST_SERVERS:-$root/.cache/servers}

# find_free_ports COUNT: prints COUNT unused loopback ports.
find_free_ports() {
  python3 -c '
import socket, sys
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(listener.getsockname()[1] for listener in listeners))' "$1"
}
