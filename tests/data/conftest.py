from urllib.parse import urlsplit

import pytest
import requests


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """The folder of data sets. No test may touch the user's, or ask any server but its own."""
    get = requests.get

    def local_get(url, **options):
        if urlsplit(url).hostname != "127.0.0.1":
            pytest.fail(f"a test asked for {url}")
        return get(url, **options)

    monkeypatch.setattr(requests, "get", local_get)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DGL_DOWNLOAD_DIR", str(tmp_path / "home"))
    monkeypatch.delenv("DGL_REPO", raising=False)
    return tmp_path / "home"
