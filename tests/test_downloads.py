"""Downloads, against a server on loopback."""

import hashlib
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from srlib import SrlibError
from srlib.data.downloads import Download, find_or_fetch
from srlib.data.sets import PUBLISHED, ImageSet, Published


@pytest.fixture
def publish(tmp_path, photos, monkeypatch, empty_data):
    """Serve the photos as the archive of "Set5" and "Set14". Returns the list of requests."""
    site, requests = tmp_path / "site", []
    for name in ("Set5", "Set14"):
        shutil.copytree(photos, tmp_path / "tree" / "benchmark" / name / "HR")

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def publish(kind="zip", checksum=None, name=None):
        archive = site / shutil.make_archive(site / "benchmark", kind, tmp_path / "tree")
        checksum = checksum or "sha256:" + hashlib.sha256(archive.read_bytes()).hexdigest()
        download = Download(f"http://127.0.0.1:{server.server_port}/{name or archive.name}", checksum)
        for source in ("Set5", "Set14"):
            monkeypatch.setitem(PUBLISHED, source, Published(f"benchmark/{source}/HR", download, 3, 0.01))
        return requests

    yield publish
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_is_downloaded_once_for_all_its_sets(kind, publish, empty_data, photos):
    requests = publish(kind)
    for name in ("Set5", "Set14", "Set5"):
        assert ImageSet(name).files["1"] == empty_data / "benchmark" / name / "HR" / "1.png"
        assert ImageSet(name).files["1"].read_bytes() == (photos / "1.png").read_bytes()
    assert len(requests) == 1


def test_a_download_leaves_the_users_own_copy_of_another_set_alone(publish, empty_data):
    publish()
    own = empty_data / "benchmark" / "Set14" / "HR"
    own.mkdir(parents=True)
    (own / "0.png").write_text("mine")
    assert len(ImageSet("Set5").files) == 3
    assert [file.read_text() for file in own.iterdir()] == ["mine"]


def test_a_read_only_data_folder_sends_downloads_to_the_cache(publish, empty_data, tmp_path):
    publish()
    empty_data.chmod(0o555)
    assert ImageSet("Set5").files["0"].is_relative_to(tmp_path / "cache")
    assert [path.name for path in empty_data.iterdir()] == ["weights"]


@pytest.mark.parametrize(("fault", "cause"), [({"checksum": "md5:" + "0" * 32}, "MD5"), ({"name": "gone.zip"}, "404")])
def test_a_failure_names_the_cause_the_address_and_the_place(fault, cause, publish, empty_data):
    publish(**fault)
    with pytest.raises(SrlibError, match=rf"{cause}.*Fetch http://127\.0\.0\.1.*{empty_data}/benchmark/Set5/HR"):
        _ = ImageSet("Set5").files
    assert not (empty_data / "benchmark").exists()


def test_a_weights_file_is_fetched_once(publish, empty_data):
    requests = publish()
    found = [find_or_fetch(("benchmark.zip",), PUBLISHED["Set5"].archive) for _ in range(2)]
    assert found == [empty_data / "weights" / "benchmark.zip"] * 2
    assert len(requests) == 1
