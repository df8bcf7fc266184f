import pytest

from support.hub_user import FILES, MODEL, HubUser
from support.mock_hub import MockHub, refusing_address
from support.programs import BUILD


@pytest.fixture
def hub():
    if "KEEL_DOWNLOADS:BOOL=OFF" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("this build cannot download")
    with MockHub() as hub:
        hub.commit = hub.publish(MODEL, FILES)
        yield hub


@pytest.fixture
def user(hub, tmp_path):
    return HubUser(hub, tmp_path)


@pytest.fixture
def nowhere():
    with refusing_address() as address:
        yield address
