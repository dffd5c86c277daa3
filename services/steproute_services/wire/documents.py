"""Conversions between a canonical `Document` and the forms that wire formats use."""

import base64
from mimetypes import guess_type

from steproute.common.v1.conversation_pb2 import Document
from steproute_services.wire.json_values import Json, is_http_url

PDF_MEDIA_TYPE = "application/pdf"
PDF_BASE64_PREFIX = "JVBERi"
TEXT_MEDIA_TYPE_PREFIXES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-yaml")


def parse_openai_file(fields: Json) -> Document | None:
    """Return the PDF or text file in `fields`; None for a file id or a type that only OpenAI's formats can carry."""
    data, url, name = fields.get("file_data"), fields.get("file_url"), fields.get("filename") or ""
    if fields.get("file_id") or type(name) is not str:
        return None
    if type(data) is str and not is_http_url(data):
        return _parse_file_data(data, name)
    url = url or data  # OpenRouter accepts a URL in `file_data`
    if type(url) is str and is_http_url(url) and guess_type(url.partition("?")[0])[0] in (None, PDF_MEDIA_TYPE):
        return Document(url=url, name=name) if "file_url" in fields else None
    return None


def _parse_file_data(data: str, name: str) -> Document | None:
    if data[:5].lower() == "data:":
        header, _, data = data.partition(",")
        if not header.lower().endswith(";base64"):
            return None
        media_type = header[5:].lower()
    else:
        media_type = guess_type(name)[0] or ""
    if data and (media_type.startswith(PDF_MEDIA_TYPE) or data.startswith(PDF_BASE64_PREFIX)):
        return Document(base64=data, name=name)
    if media_type.startswith(TEXT_MEDIA_TYPE_PREFIXES):
        try:
            return Document(text=base64.b64decode(data).decode(), name=name)
        except ValueError:
            return None
    return None


def parse_anthropic_document(block: Json) -> Document | None:
    """Return the document in a `document` block; None for a file id, or content blocks that citations refer to."""
    if type(name := block.get("title") or "") is not str:
        return None
    match block.get("source"):
        case {"type": "base64", "media_type": "application/pdf", "data": str(data)} if data:
            return Document(base64=data, name=name)
        case {"type": "url", "url": str(url)} if is_http_url(url):
            return Document(url=url, name=name)
        case {"type": "text", "data": str(text)} | {"type": "content", "content": str(text)}:
            return Document(text=text, name=name)
        case {"type": "content", "content": list(blocks)} if not block.get("citations") and all(
            type(inner) is dict and type(inner.get("text")) is str for inner in blocks
        ):
            return Document(text="\n".join([inner["text"] for inner in blocks]), name=name)
    return None


def encode_openai_file(document: Document) -> Json:
    """Return the file fields of a PDF. OpenAI requires a file name, and infers the type from its extension."""
    if document.url:
        return {"file_url": document.url}
    name = document.name or "document"
    return {
        "filename": name if name.lower().endswith(".pdf") else f"{name}.pdf",
        "file_data": f"data:{PDF_MEDIA_TYPE};base64,{document.base64}",
    }


def encode_anthropic_document(document: Document) -> Json:
    if document.url:
        source = {"type": "url", "url": document.url}
    elif document.base64:
        source = {"type": "base64", "media_type": PDF_MEDIA_TYPE, "data": document.base64}
    else:
        source = {"type": "text", "media_type": "text/plain", "data": document.text}
    return {"type": "document", "source": source} | ({"title": document.name} if document.name else {})


def format_text_document(document: Document) -> str:
    """Return a text file as plain text, which every model reads."""
    title = f"<title>{document.name}</title>\n" if document.name else ""
    return f"<document>\n{title}{document.text}\n</document>"


def is_pdf(document: Document) -> bool:
    return document.WhichOneof("source") in ("url", "base64")
