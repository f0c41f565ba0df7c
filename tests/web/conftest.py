import socket
from threading import Thread

import pytest
import uvicorn
from support.labelling import blind_study
from support.serving import chromium


@pytest.fixture
def blind(tmp_path_factory, worker_id, tmp_path):
    return blind_study(tmp_path_factory, worker_id, tmp_path / "blind")


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


class Host:
    """A server whose site each test replaces."""

    site = None

    async def __call__(self, scope, receive, send):
        await self.site(scope, receive, send)


@pytest.fixture(scope="module")
def host():
    host = Host()
    server = uvicorn.Server(uvicorn.Config(host, log_level="error", lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener, chromium() as host.browser:
        host.url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = Thread(target=server.run, args=[[listener]])
        thread.start()
        yield host
        server.should_exit = server.force_exit = True
        thread.join()


@pytest.fixture
def tab(host):
    """Opens a site in a new tab. No script may fail in any."""
    failures = []
    with host.browser.new_context() as context:

        def open_tab(site, address=""):
            host.site = site
            page = context.new_page()
            page.on("pageerror", lambda error: failures.append(error))
            page.goto(host.url + address)
            return page

        yield open_tab
    assert not [error for error in failures if "did not answer" not in error.message]
