"""One log on standard error, for Steproute and its libraries: readable on a terminal, JSON lines elsewhere."""

import logging
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger


def configure_logging(service: str, level: str) -> None:
    def add_service_name(_logger: WrappedLogger, _method: str, event: EventDict) -> EventDict:
        return {"service": service, **event}

    is_terminal = sys.stderr.isatty()
    processors: list[Processor] = [
        add_service_name,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if is_terminal else "iso", utc=not is_terminal),
        # A plain traceback: the richer ones show local variables, which hold prompts and credentials.
        structlog.processors.format_exc_info,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if is_terminal
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *processors]
        )
    )
    # Below warnings, libraries log addresses and headers.
    logging.basicConfig(handlers=[handler], level="ERROR" if level == "error" else "WARNING", force=True)
