"""The three ways in which news of a document arrives."""

from urllib.parse import parse_qs

from fastapi import APIRouter, HTTPException, Request, Response
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from cache_service.api.body import described, parse, read_body
from cache_service.api.problems import documented
from cache_service.api.routes import github
from cache_service.api.routes.schemas import RevisionBody, RevisionReply
from cache_service.api.state import body_of, caller_of, raw_body_of, service_of
from cache_service.cache.apart import apart
from cache_service.core.reasons import Reason
from cache_service.core.results import RevisionResult

router = APIRouter(prefix="/v1", tags=["Revisions"], responses=documented(400, 401, 413, 422, 503))


def _reply(result: RevisionResult) -> RevisionReply:
    return RevisionReply(applied=result.applied, reason=result.reason)


def _unsigned() -> HTTPException:
    """The same for an unknown tenant, one with no secret, and a bad signature."""
    return HTTPException(
        401,
        "The signature is missing, wrong or too old. Check the tenant's name, its webhook_secret "
        "and the sender's clock.",
    )


def _secret(request: Request, tenant: str) -> str:
    settings = service_of(request).settings.tenants.get(tenant)
    if settings is None or settings.webhook_secret is None:
        raise _unsigned()
    return settings.webhook_secret.get_secret_value()


@router.post("/revisions", responses=documented(403), openapi_extra=described(RevisionBody))
async def revise(request: Request) -> RevisionReply:
    """Announce a document's new version or deletion. After the reply, no old answer is served."""
    caller = caller_of(request, "revise")
    revision = (await body_of(request, RevisionBody)).revision()
    return _reply(await service_of(request).cache.revise(revision, tenant=caller.tenant))


@router.post(
    "/webhooks/documents/{tenant}",
    response_model=RevisionReply,
    openapi_extra=described(RevisionBody),
)
async def document_webhook(request: Request, tenant: str) -> RevisionReply | Response:
    """The same event, signed as Standard Webhooks with the tenant's `webhook_secret`."""
    service, secret = service_of(request), _secret(request, tenant)
    if challenge := request.headers.get("webhook-challenge"):
        # It need not be signed: the proof comes from a derived key, and can sign no event.
        proof = Webhook(secret).endpoint_verification_response(challenge)
        return Response(status_code=204, headers={"webhook-challenge-response": proof})
    body = await raw_body_of(request)
    try:
        Webhook(secret).verify(body, dict(request.headers), json_parse=False)
    except WebhookVerificationError:
        raise _unsigned() from None
    event = await apart(len(body), parse, RevisionBody, body)
    revision = event.revision(request.headers["webhook-id"])
    return _reply(await service.cache.revise(revision, tenant=tenant))


@router.post("/webhooks/github/{tenant}", openapi_extra=described(github.Push))
async def github_webhook(request: Request, tenant: str) -> RevisionReply:
    """A GitHub push, signed with the tenant's `webhook_secret`. Paths are document ids."""
    service, secret = service_of(request), _secret(request, tenant)
    body = await read_body(request, github.MAX_BODY_BYTES)
    if not github.is_signed(body, request.headers.get("x-hub-signature-256", ""), secret):
        raise _unsigned()
    if request.headers.get("x-github-event", "push") != "push":
        return _reply(RevisionResult(Reason.IGNORED))
    if body.startswith(b"payload="):
        # GitHub's default content type wraps the JSON in a form.
        body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
    push = await apart(len(body), parse, github.Push, body)
    if not push.counts_for(service.settings.tenants[tenant].github):
        return _reply(RevisionResult(Reason.IGNORED))
    delivery = request.headers.get("x-github-delivery")
    event_id = f"github:{delivery}" if delivery else None
    paths, step = push.changed_paths(), push.step()
    return _reply(
        await service.cache.invalidate(paths, tenant=tenant, event_id=event_id, step=step)
    )
