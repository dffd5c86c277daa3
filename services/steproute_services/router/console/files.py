"""The console's static files. They are loaded at startup, so a request path never reaches the file system."""

from pathlib import Path
from typing import NamedTuple

import xxhash

from steproute_services.router.http.transport.context import Headers, HttpContext

STATIC_DIRECTORY = Path(__file__).with_name("static")
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
# With Trusted Types required and none allowed, the browser itself refuses to turn any string into markup.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
COMMON_HEADERS = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-cache"),
]


class StaticFile(NamedTuple):
    body: bytes
    etag: str
    headers: Headers


def load_files() -> dict[str, StaticFile]:
    """Return the static files by URL path."""
    files = {}
    for path in STATIC_DIRECTORY.rglob("*"):
        if media_type := MEDIA_TYPES.get(path.suffix):
            body = path.read_bytes()
            etag = f'"{xxhash.xxh3_64_hexdigest(body)}"'
            headers = [*COMMON_HEADERS, ("content-type", f"{media_type}; charset=utf-8"), ("etag", etag)]
            url_path = "/" if path.name == "index.html" else f"/console/{path.relative_to(STATIC_DIRECTORY).as_posix()}"
            files[url_path] = StaticFile(body, etag, headers)
    return files


async def serve_file(file: StaticFile, context: HttpContext) -> None:
    if file.etag in context.headers.get("if-none-match", ""):
        context.send_response(304, file.headers, b"")
    else:
        context.send_response(200, file.headers, file.body)
