"""How things stand as a whole."""

from fastapi import APIRouter, Response

from beatqueue.admin import metrics, survey
from beatqueue.admin.desk import TheDesk
from beatqueue.client import wire

router = APIRouter(tags=["Status"])


@router.get("/api/admin/overview")
def get_overview(desk: TheDesk) -> wire.Overview:
    """What needs attention, the worst first."""
    return survey.overview(desk)


@router.get("/api/admin/health")
def get_health(desk: TheDesk) -> wire.Health:
    """Always 200. It says what is away, and why."""
    return survey.health(desk)


@router.get("/healthz", responses={503: {"model": wire.Pulse}}, openapi_extra={"security": []})
def probe(desk: TheDesk, response: Response) -> wire.Pulse:
    """For probes, with no token. 503 while the broker is away."""
    status = survey.health(desk).status
    response.status_code = 503 if status == "down" else 200
    return wire.Pulse(status=status)


@router.get("/metrics", responses={200: {"content": {"text/plain": {}}}})
def get_metrics(desk: TheDesk) -> Response:
    """In Prometheus's text format. What cannot be read is left out, and is never given as zero."""
    return Response(metrics.exposition(desk), media_type=metrics.CONTENT_TYPE)
