"""Parameters and assets of plugins."""

import functools
import hashlib
import http.server
import threading

import pytest

import dgap_bench as db


def test_url_asset_must_match_sha256(tmp_path):
    (tmp_path / "weights").write_bytes(b"weights")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/weights"
        with pytest.raises(ValueError, match="does not match"):
            db.Asset(url, "0" * 64).fetch(tmp_path)
        assert db.Asset(url, hashlib.sha256(b"weights").hexdigest()).fetch(tmp_path).read_bytes() == b"weights"
        server.shutdown()


def test_subclass_overrides_default_without_annotation():
    class FewerDraws(type(db.load_defense("rs"))):
        draws = 3
        grid: dict = {"sigma": (0.1,)}

    assert FewerDraws().parameters() == {"sigma": 0.01, "draws": 3}
    with pytest.raises(ValueError, match="greater than 0"):
        FewerDraws(draws=0)
