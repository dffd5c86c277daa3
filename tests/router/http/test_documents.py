"""PDFs and text files, from every ingress to every kind of provider."""

import base64
import io
import json

import pypdf
import pytest

from tests.harness.gateway import LOCAL_MODEL_SETTINGS, MODELS
from tests.providers import ErrorResponse

pytestmark = pytest.mark.asyncio(loop_scope="module")

WORKSPACE = {
    "models": [
        {"name": "house-8b", "provider": "openai-compatible", **LOCAL_MODEL_SETTINGS},
        {"name": "text-only", "provider": "openai-compatible", **LOCAL_MODEL_SETTINGS, "capabilities": ["streaming"]},
        *({"name": name, "provider": kind} for kind, name in MODELS.items() if kind != "openai-compatible"),
    ],
    "policies": [{"name": "cap", "when": {"agent": "capped"}, "max_cost_usd": 0.25}],
}
PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
PDF_MARKERS = {
    "openai-compatible": '"type": "file"',
    "openai": '"type": "input_file"',
    "anthropic": '"type": "document"',
    "gemini": '"mimeType": "application/pdf"',
}


def build_pdf(page_count):
    writer, output = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(page_count):
        writer.add_blank_page(600, 800)
    writer.write(output)
    return base64.b64encode(output.getvalue()).decode()


PDF = build_pdf(2)


def build_part(path, data, media_type="application/pdf"):
    if path == "/v1/messages":
        is_pdf = media_type == "application/pdf"
        source = (
            {"type": "base64", "data": data} if is_pdf else {"type": "text", "data": base64.b64decode(data).decode()}
        )
        return {"type": "document", "title": "report.pdf", "source": source | {"media_type": media_type}}
    file = {"filename": "report.pdf", "file_data": f"data:{media_type};base64,{data}"}
    return {"type": "input_file", **file} if path == "/v1/responses" else {"type": "file", "file": file}


async def post_part(gateway, path, model, part, **annotations):
    messages = [{"role": "user", "content": [part]}]
    body = {"input": messages} if path == "/v1/responses" else {"messages": messages, "max_tokens": 99}
    return await gateway.http.post(path, json=body | {"model": model, "steproute": annotations})


@pytest.mark.parametrize("path", PATHS)
async def test_a_pdf_is_translated(gateway, path, kind):
    response = await post_part(gateway, path, MODELS[kind], build_part(path, PDF))
    name_note = f"{MODELS[kind]}: left out the PDF's name, which its format does not support"
    assert response.json()["routing"]["notes"] == ([name_note] if kind == "gemini" else [])
    sent = json.dumps(gateway.providers[kind].requests[0].body)
    assert PDF in sent
    assert PDF_MARKERS[kind] in sent


@pytest.mark.parametrize("model", ["text-only", *MODELS.values()])
@pytest.mark.parametrize("path", PATHS)
async def test_a_text_file_reaches_any_model(gateway, path, model):
    part = build_part(path, base64.b64encode(b"Revenue rose.").decode(), "text/plain")
    provider = (await post_part(gateway, path, model, part)).json()["routing"]["provider"]
    assert "Revenue rose." in json.dumps(gateway.providers[provider].requests[0].body)


async def test_a_pdf_narrows_the_candidates_and_is_never_dropped(gateway):
    path = PATHS[2]
    response = await post_part(gateway, path, "auto", build_part(path, PDF), strategy="cost")
    assert response.json()["routing"]["provider"] != "openai-compatible"
    response = await post_part(gateway, path, "text-only", build_part(path, PDF))
    assert (response.status_code, "lacks vision" in response.text) == (400, True)
    by_url = {"type": "document", "source": {"type": "url", "url": "https://example.com/report.pdf"}}
    response = await post_part(gateway, path, "house-8b", by_url)
    assert (response.status_code, "document by URL" in response.text) == (400, True)
    assert not gateway.providers["openai-compatible"].requests


async def test_a_server_that_rejects_file_parts_falls_back(gateway):
    gateway.providers["openai-compatible"].enqueue(ErrorResponse(400, "Unknown part type: file"))
    response = await post_part(gateway, PATHS[0], "house-8b", build_part(PATHS[0], PDF), fallbacks=[MODELS["gemini"]])
    assert response.json()["routing"]["provider"] == "gemini"


@pytest.mark.parametrize(
    ("data", "expected_status"),
    [(PDF, 200), (build_pdf(100), 403), (base64.b64encode(b"%PDF-1.7 unreadable").decode(), 403)],
    ids=["2 pages", "100 pages", "unknown pages"],
)
async def test_a_cap_covers_a_pdfs_pages(gateway, data, expected_status):
    response = await post_part(gateway, PATHS[0], MODELS["anthropic"], build_part(PATHS[0], data), agent="capped")
    assert response.status_code == expected_status
