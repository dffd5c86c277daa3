"""Counts the pages of a prompt's PDFs, on which their token estimate and their worst-case cost depend."""

import asyncio
import base64
import io
import logging

from steproute.common.v1.conversation_pb2 import Document, Prompt
from steproute_services.common.conversation import list_all_parts
from steproute_services.wire.documents import is_pdf

MAX_COUNTED_DOCUMENTS = 100
MAX_PAGES = 100_000


def list_pdfs(prompt: Prompt) -> list[Document]:
    return [part.document for part in list_all_parts(prompt.messages) if is_pdf(part.document)]


async def set_page_counts(documents: list[Document]) -> None:
    for index, document in enumerate(documents):
        is_countable = index < MAX_COUNTED_DOCUMENTS and document.HasField("base64")
        document.page_count = await asyncio.to_thread(_count_pages, document.base64) if is_countable else 0


def _count_pages(encoded_pdf: str) -> int:
    """Return the page count of a base64 PDF; 0 if it is unreadable, which is for the provider to report."""
    import pypdf  # imported on first use, to keep it out of the router's start-up time

    logging.getLogger("pypdf").setLevel(logging.CRITICAL)  # its warnings quote the document
    try:
        return min(len(pypdf.PdfReader(io.BytesIO(base64.b64decode(encoded_pdf))).pages), MAX_PAGES)
    except Exception:  # pypdf raises many built-in types for a damaged file
        return 0
