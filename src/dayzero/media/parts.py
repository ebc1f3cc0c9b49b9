"""Media and text as the content parts of an OpenAI chat message."""

import base64
from typing import Any

ContentPart = dict[str, Any]


def media_part(data: bytes, media_type: str = "image/png") -> ContentPart:
    kind = "video_url" if media_type.startswith("video/") else "image_url"
    return {"type": kind, kind: {"url": f"data:{media_type};base64,{base64.b64encode(data).decode()}"}}


def text_part(text: str) -> ContentPart:
    return {"type": "text", "text": text}
