"""Which web pages may use a server."""

import httpx
import pytest

from support.server import TINY, Server

ROUTE = "/v1/completions"
BODY = '{"prompt": [7], "max_tokens": 1}'
FOREIGN = "https://page.example"
KEY = {"authorization": "Bearer key"}
ASKING = {"access-control-request-method": "POST"}


@pytest.fixture(scope="module")
def plain(model):
    with Server(model, *TINY) as server:
        yield server


@pytest.fixture(scope="module")
def keyed(model):
    with Server(model, *TINY, "--api-key", "key") as server:
        yield server


def post(server, headers):
    return server.http.post(ROUTE, content=BODY, headers={"content-type": "text/plain"} | headers)


def assert_forbidden(response):
    assert response.status_code == 403
    assert "--allowed-origins" in response.json()["error"]["message"]
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(
    "origin",
    [
        FOREIGN,
        "null",
        "localhost",
        "http://localhost.page.example",
        "http://127.0.0.1.page.example",
        "http://notlocalhost",
        "http://192.0.2.7:8000",
        "chrome-extension://abcdef",
    ],
)
def test_a_foreign_page_is_refused(plain, origin):
    served = plain.info()["ranks"][0]["requests"]
    assert_forbidden(post(plain, {"origin": origin}))
    assert_forbidden(plain.http.get("/metrics", headers={"origin": origin}))
    assert_forbidden(plain.http.options(ROUTE, headers={"origin": origin} | ASKING))
    assert plain.info()["ranks"][0]["requests"] == served


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://localhost:3000"},
        {"origin": "https://127.0.0.2"},
        {"origin": "http://[::1]:5173"},
        {"origin": "http://app.localhost"},
        # The server's own page, through a tunnel and through a proxy with TLS.
        {"origin": "http://192.0.2.7:8000", "host": "192.0.2.7:8000"},
        {"origin": "https://llm.example", "sec-fetch-site": "same-origin"},
    ],
    ids=str,
)
def test_a_local_page_and_the_servers_own_pass(plain, headers):
    for response in (post(plain, headers), plain.http.options(ROUTE, headers=headers | ASKING)):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == headers["origin"]


def test_a_name_that_was_pointed_at_this_machine_is_not_the_servers_own(plain):
    rebound = {"origin": "http://page.example:8000", "host": "page.example:8000"}
    assert_forbidden(post(plain, rebound))
    forged = {"x-forwarded-host": "page.example:8000", "sec-fetch-site": "same-origin"}
    assert_forbidden(post(plain, rebound | forged))


def test_an_image_or_a_link_of_another_site_can_only_open_the_page(plain):
    headers = {"sec-fetch-site": "cross-site"}
    assert_forbidden(plain.http.get("/flush_cache", headers=headers))
    assert plain.http.get("/", headers=headers).status_code == 200


def test_other_clients_pass_under_any_name(plain):
    headers = {"host": "llm.example", "x-forwarded-for": "192.0.2.7", "sec-fetch-mode": "cors"}
    assert post(plain, headers).status_code == 200


def test_any_page_may_bring_a_key(keyed):
    page = {"origin": FOREIGN}
    for response in (keyed.http.options(ROUTE, headers=page | ASKING), post(keyed, page | KEY)):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == FOREIGN
    assert_forbidden(post(keyed, page))
    assert_forbidden(post(keyed, page | {"authorization": "Bearer guess"}))
    assert post(keyed, {"origin": "http://localhost"}).status_code == 401
    assert keyed.http.get("/health/").status_code == 200
    assert httpx.get(f"{keyed.url}//version/", trust_env=False).status_code == 401


@pytest.mark.parametrize(
    ("listed", "refused"),
    [(["http://a.example,HTTPS://Page.example:443/"], "http://page.example"), (['["*"]'], None)],
)
def test_listed_origins_pass_however_they_are_spelled(model, listed, refused):
    with Server(model, *TINY, "--allowed-methods", '["*"]', "--allowed-origins", *listed) as server:
        assert post(server, {"origin": FOREIGN}).headers["access-control-allow-origin"] == FOREIGN
        if refused:
            assert_forbidden(post(server, {"origin": refused}))


def test_the_list_may_be_empty_as_vllms_is(model):
    with Server(model, "--allowed-origins", "[]", *TINY) as server:
        assert_forbidden(post(server, {"origin": FOREIGN}))
