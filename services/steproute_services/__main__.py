"""`python -m steproute_services` is `steproute`."""

from steproute_services.cli import main

main(prog_name="steproute")
