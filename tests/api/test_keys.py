import pytest

from cache_service.settings.root import Settings
from cache_service.wiring import open_service
from tests.support import STORED, http_clients, post

EVENT = {"type": "document.deleted", "data": {"id": "d"}}
ROUTES = {
    "lookup": ("lookup", {"query": STORED}),
    "store": ("store", {"query": STORED, "answer": 1}),
    "revise": ("revisions", EVENT),
    "admin": ("purge", {"all": True}),
}


@pytest.fixture
def config():
    keys = [{"key": f"{role}-key", "roles": [role]} for role in ROUTES]
    keys.append({"key": "scoped-key", "roles": list(ROUTES), "scopes": ["staff", "emea"]})
    return {"tenants": {"acme": {"restricted_keys": keys}}}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Authorization": "Basic acme-key"}, 401),
        ({"Authorization": b"Bearer \xe9"}, 401),
        ({"Authorization": "bearer acme-key"}, 200),
        ({"x-api-key": "acme-key"}, 200),
        ({"x-goog-api-key": "acme-key"}, 200),
    ],
)
async def test_a_key_is_required(connect, headers, status):
    response = await connect().post("/v1/lookup", json={"query": STORED}, headers=headers)
    assert response.status_code == status


async def test_the_tenant_comes_from_the_key(acme, connect):
    await post(acme, "store", query=STORED, answer=1)
    globex = connect("globex-key")
    assert not (await post(globex, "lookup", query=STORED))["hit"]
    claimed = await globex.post("/v1/lookup", json={"query": STORED, "tenant": "acme"})
    assert claimed.status_code == 422
    assert (await post(connect("lookup-key"), "lookup", query=STORED))["hit"]


async def test_a_restricted_key_has_only_its_roles(connect):
    for held in ROUTES:
        client = connect(f"{held}-key")
        for needed, (route, body) in ROUTES.items():
            response = await client.post(f"/v1/{route}", json=body)
            assert response.status_code == (200 if held == needed else 403)


@pytest.mark.parametrize(
    ("scope", "status"),
    [(["staff"], 200), (["staff", "emea"], 200), (["staff", "board"], 403), ([], 403), (None, 403)],
)
async def test_a_restricted_key_has_only_its_scopes(connect, scope, status):
    for role in ("lookup", "store", "admin"):
        route, body = ROUTES[role]
        response = await connect("scoped-key").post(f"/v1/{route}", json={**body, "scope": scope})
        assert response.status_code == status


@pytest.mark.parametrize(("scope", "status"), [("staff", 204), ("board", 404)])
async def test_a_restricted_key_cannot_reach_another_scope_by_id(acme, connect, scope, status):
    stored = await post(acme, "store", query=STORED, answer=1, scope=[scope])
    response = await connect("scoped-key").delete(f"/v1/entries/{stored['entry_id']}")
    assert response.status_code == status


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:3000"}, 200),
        ({"Origin": "https://shop.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:8080"}, 200),
        ({"Host": "shop.example:8080"}, 403),
    ],
)
async def test_with_no_tenants_no_key_is_needed_but_other_sites_are_refused(
    models, tmp_path, headers, status
):
    settings = Settings(storage={"data_dir": tmp_path})
    async with open_service(settings, models=models) as service, http_clients(service) as connect:
        response = await connect().post("/v1/lookup", json={"query": STORED}, headers=headers)
    assert response.status_code == status
