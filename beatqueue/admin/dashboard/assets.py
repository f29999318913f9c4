"""The style sheet, the scripts and the icon."""

from hashlib import sha256
from importlib.resources import files

from fastapi import APIRouter, HTTPException, Response

_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_FILES = {
    file.name: file.read_bytes()
    for file in (files(__package__) / "static").iterdir()
    if file.name.rpartition(".")[2] in _TYPES
}
# In their URLs, so that browsers may keep them for good.
DIGEST = sha256(b"".join(content for _, content in sorted(_FILES.items()))).hexdigest()[:12]

router = APIRouter()


@router.get("/static/{digest}/{name}")
async def asset(digest: str, name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    # During a deploy, another release's page may ask this one.
    headers = {"Cache-Control": "max-age=31536000, immutable"} if digest == DIGEST else None
    return Response(_FILES[name], headers=headers, media_type=_TYPES[name.rpartition(".")[2]])
