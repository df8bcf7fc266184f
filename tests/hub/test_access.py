"""Tokens, proxies, certificates, working offline, and names that lead nowhere."""

import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from support.hub_user import FILES, MODEL, HubUser, contents
from support.mock_hub import Answer, MockHub, error


def test_the_token_goes_to_the_hub_and_to_no_other_host(hub, user):
    hub.gated.add(MODEL)
    assert contents(user.fetch(HF_TOKEN=hub.token)) == FILES
    seen = {(request.host, request.headers.get("authorization")) for request in hub.requests}
    assert seen == {("hub", f"Bearer {hub.token}"), ("storage", None)}
    assert all(hub.token.encode() not in content for content in contents(user.home).values())


@pytest.mark.parametrize("form", ["{}", "{}\n", "\ufeff {}\r\n"])
def test_the_token_file(hub, user, form):
    hub.private.add(MODEL)
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_text(form.format(hub.token), encoding="utf-8")
    assert "set HF_TOKEN" in user.fetch(HF_HUB_DISABLE_IMPLICIT_TOKEN=1, status=2)
    assert "rejects the token in HF_TOKEN" in user.fetch(HF_TOKEN="hf_wins", status=2)
    assert contents(user.fetch()) == FILES


def test_a_token_file_past_its_limit_is_refused(hub, user):
    user.cache.mkdir(parents=True)
    (user.cache.parent / "token").write_text("a" * (2**14 + 1))
    assert "at most 16.0 KiB" in user.fetch(status=2)
    assert hub.requests == []


@pytest.mark.parametrize("token", ["hf_secret", "hf_secret\r\nX-Other: 1", "hf_secret é"])
def test_a_token_is_never_printed(hub, user, token):
    hub.tamper = lambda request, answer: Answer(403, {"X-Error-Message": request.headers["authorization"]})
    message = user.fetch(HF_TOKEN=token, status=2)
    assert "HF_TOKEN" in message
    assert "secret" not in message


def test_a_password_in_the_endpoint_is_never_printed(user, nowhere):
    message = user.fetch(HF_ENDPOINT=nowhere.replace("//", "//user:secret@"), status=1)
    assert nowhere in message
    assert "secret" not in message


def test_each_refusal_names_its_cure(hub, user):
    assert 'no branch, tag or commit "v2"' in user.fetch(revision="v2", status=2)
    assert "has no such model; check the spelling" in user.fetch("acme/tyni", status=2)
    assert "the token in HF_TOKEN may read it" in user.fetch("acme/tyni", HF_TOKEN=hub.token, status=2)
    hub.gated.add(MODEL)
    assert f"ask for access at {hub.url}/{MODEL}, and set HF_TOKEN" in user.fetch(status=2)
    hub.tamper = lambda request, answer: error(403, "GatedRepo")
    assert "and check that the token in HF_TOKEN" in user.fetch(HF_TOKEN=hub.token, status=2)
    hub.tamper = lambda request, answer: Answer(404)
    assert "has no such model" in user.fetch(status=2)
    assert not user.cache.exists()


@pytest.mark.parametrize("variables", [{"HF_HUB_OFFLINE": "1"}, {"TRANSFORMERS_OFFLINE": "True"}])
def test_offline_mode_asks_nothing(hub, user, variables):
    assert f"{next(iter(variables))} forbids downloads" in user.fetch(status=2, **variables)
    folder = user.fetch(files="tokenizer", HF_HUB_OFFLINE=0)
    hub.requests.clear()
    assert user.fetch(files="tokenizer", **variables) == folder
    assert user.messages == ""
    assert "model.safetensors is not in the cache" in user.fetch(status=2, **variables)
    assert not hub.requests


def test_the_cache_serves_with_a_warning_when_the_hub_does_not(hub, user, nowhere):
    assert f"{nowhere} cannot be reached" in user.fetch(HF_ENDPOINT=nowhere, status=1)
    folder = user.fetch()
    warning = f"warning: using the cached {MODEL} at commit {hub.commit}"
    assert user.fetch(HF_ENDPOINT=nowhere) == folder
    assert user.messages.startswith(warning)
    for fault in (Answer(503), Answer(200, body=b"<html>Please log in</html>"), error(401, "GatedRepo")):
        hub.tamper = lambda request, answer, fault=fault: fault
        assert user.fetch() == folder
        assert user.messages.startswith(warning)


def test_a_mistyped_folder_is_reported_as_one(hub, user, nowhere):
    (user.home / "models" / "swiss").mkdir(parents=True)
    (user.home / "models" / "swiss" / "config.json").touch()
    expected = f"{user.home}/models/swis: no such folder; did you mean {user.home}/models/swiss?"
    for name in ("./models/swis", "models/swis/", "~/models/swis", f"{user.home}/models/swis"):
        assert user.fetch(name, status=2) == expected + "\n"
    assert not hub.requests
    # This spelling could be a hub name too.
    for variables in ({}, {"HF_HUB_OFFLINE": 1}, {"HF_ENDPOINT": nowhere}):
        assert expected in user.fetch("models/swis", status=2, **variables)


def test_a_folder_wins_over_the_hub(hub, user):
    (user.home / MODEL).mkdir(parents=True)
    assert user.fetch() == user.home / MODEL
    assert not hub.requests


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used(hub, user, nowhere, variable):
    # The mock answers a request for a whole address as it would for the path, which makes it a proxy.
    user.fetch(files="config", HF_ENDPOINT=nowhere, **{variable: hub.url})
    assert hub.requests[0].target.startswith(nowhere)
    assert contents(user.fetch(NO_PROXY="127.0.0.1", **{variable: nowhere})) == FILES


def test_certificates_are_checked_against_the_chosen_authorities(hub, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=mock"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    openssl = shutil.which("openssl", path=Path(sys.executable).parent) or "openssl"
    subprocess.run([openssl, *options.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(tls) as secure:
        secure.publish(MODEL, FILES)
        user = HubUser(secure, tmp_path)
        assert "certificate authorities in REQUESTS_CA_BUNDLE" in user.fetch(status=1)
        assert not secure.requests
        for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"):
            assert contents(user.fetch(HF_HOME=variable, **{variable: certificate})) == FILES


@pytest.mark.parametrize(
    ("variable", "value"),
    [("HF_ENDPOINT", "mirror"), ("HF_HUB_ETAG_TIMEOUT", "soon"), ("HF_HUB_DOWNLOAD_TIMEOUT", "-1")],
)
def test_a_bad_setting_is_named(user, variable, value):
    assert user.fetch(status=2, **{variable: value}).startswith(variable)
