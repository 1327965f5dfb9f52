import socket
from hashlib import sha256

import pytest

from duologue.config.tasks import TasksConfig
from duologue.data.official import SHA256, cache_folder, fetch_official
from duologue.data.selection import select_tasks
from duologue.errors import InputError

FILES = {"a.jsonl": b"first", "b.jsonl": b"second"}
HASHES = {name: sha256(data).hexdigest() for name, data in FILES.items()}


@pytest.fixture(autouse=True)
def mirror(server, tmp_path, monkeypatch):
    monkeypatch.setenv("DUOLOGUE_CACHE", str(tmp_path))
    monkeypatch.setenv("DUOLOGUE_SOTOPIA_URL", server.url)
    server.files = {f"/v1/{name}": data for name, data in FILES.items()}


def test_files_are_downloaded_once_and_credited(server):
    folder = fetch_official(HASHES)
    assert fetch_official(HASHES) == folder
    assert server.fetched == ["/v1/a.jsonl", "/v1/b.jsonl"]
    assert (folder / "b.jsonl").read_bytes() == b"second"
    assert "Xuhui Zhou" in (folder / "CREDIT.txt").read_text()


def test_a_damaged_copy_is_fetched_again():
    (fetch_official(HASHES) / "a.jsonl").write_bytes(b"edited")
    assert (fetch_official(HASHES) / "a.jsonl").read_bytes() == b"first"


def test_a_download_with_the_wrong_hash_is_not_kept(server):
    server.files["/v1/b.jsonl"] = b"tampered"
    with pytest.raises(InputError, match="wrong SHA-256"):
        fetch_official(HASHES)
    assert [path.name for path in cache_folder().iterdir()] == ["a.jsonl"]


def test_offline_it_says_what_to_get_and_where_to_put_it(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("DUOLOGUE_SOTOPIA_URL", url)
        with pytest.raises(InputError) as refused:
            fetch_official(HASHES)
        for part in (str(cache_folder()), f"{url}/a.jsonl", f"{url}/b.jsonl", HASHES["b.jsonl"]):
            assert part in str(refused.value)
        cache_folder().mkdir(parents=True)
        for name, data in FILES.items():
            (cache_folder() / name).write_bytes(data)
        assert fetch_official(HASHES) == cache_folder()


def test_the_real_files_have_the_pinned_hashes(server, sotopia_data):
    server.files = {f"/v1/{name}": (sotopia_data / "export" / name).read_bytes() for name in SHA256}
    assignments, credit, _ = select_tasks(TasksConfig(source="sotopia"), 0)
    assert len(assignments) == 450
    assert "CC BY-SA" in credit
