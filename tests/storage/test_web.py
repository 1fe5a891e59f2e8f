import email.utils
import gzip
import socket
import time
import traceback
from pathlib import Path
from types import SimpleNamespace

import pytest

import typedrecord as tr
from tests.storage.test_forks import in_a_child
from tests.wire.samples import framed, numbered, read
from typedrecord import CorruptRecordError, aio
from typedrecord._storage.redaction import redacted

DATA = framed(numbered(2000))


def test_a_download_may_take_longer_than_the_clients_limit_for_a_request(site):
    import aiohttp

    site.files["/a"], site.pause = DATA, 1.6
    options = {"client_kwargs": {"timeout": aiohttp.ClientTimeout(total=1)}}
    assert read(f"{site.url}/a", storage_options=options) == numbered(2000)
    assert [method for method, *_ in site.requests].count("GET") == 1


@pytest.mark.parametrize("offers_ranges", [True, False])
@pytest.mark.parametrize("data", [DATA, gzip.compress(DATA)], ids=["plain", "gzip"])
def test_a_download_that_breaks_off_resumes(site, no_pauses, offers_ranges, data):
    site.files["/a"], site.offers_ranges, site.cuts = data, offers_ranges, [1000, 0, 2000]
    assert read(f"{site.url}/a") == numbered(2000)
    assert site.requests[-1] == ("GET", "/a", f"bytes={3000 if offers_ranges else 2000}-")


@pytest.mark.parametrize("cut", [240, 250], ids=["between records", "in a record"])
def test_a_server_that_sends_part_of_each_range_is_asked_for_the_rest(site, no_pauses, cut):
    site.files["/a"], site.longest_range, site.cuts = framed([bytes(8)] * 100), 480, [cut]
    url = f"{site.url}/a"
    assert read(url) == tr.Dataset(url, bytes)[:] == [bytes(8)] * 100
    assert len(read(url, shard=(0, 2)) + read(url, shard=(1, 2))) == 100


def test_a_server_that_ignores_ranges_gives_random_access_through_a_cache(site):
    site.files["/a"], site.offers_ranges = DATA, False
    with pytest.raises(OSError, match="simplecache::"):
        tr.Dataset(f"{site.url}/a", bytes)
    assert tr.Dataset(f"simplecache::{site.url}/a", bytes)[7] == b"record 7"


@pytest.fixture
def waited(monkeypatch):
    """The product's pauses, which take no time."""
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, time=time.time)
    monkeypatch.setattr("typedrecord._storage.remote.errors.time", clock)
    return pauses


@pytest.mark.parametrize("methods", [("HEAD", "GET"), ("GET",)], ids=["opening", "downloading"])
@pytest.mark.parametrize(("status", "form"), [(429, "seconds"), (503, "date"), (429, None)])
def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(site, waited, methods, status, form):
    times = {"seconds": "20", "date": email.utils.formatdate(time.time() + 60, usegmt=True)}
    answer = status, {"Retry-After": times[form]} if form else {}
    site.files["/a"] = DATA
    site.refuse = lambda method, path: method in methods and sum(waited) < 20 and answer
    assert read(f"{site.url}/a") == numbered(2000)
    assert len(waited) == 1 if form else len(waited) > 5


@pytest.mark.parametrize(("headers", "pauses"), [({}, 8), ({"Retry-After": "3600"}, 0)])
def test_a_server_that_stays_busy_is_an_error(site, waited, headers, pauses):
    site.refuse = lambda method, path: (429, headers)
    with pytest.raises(OSError, match="HTTP 429"):
        read(f"{site.url}/a")
    assert len(waited) == pauses


def test_a_download_that_gets_no_further_gives_up(site, no_pauses):
    site.files["/a"], site.cuts = DATA, [1000] + [0] * 20
    with pytest.raises(OSError, match=f"{site.url}/a"):
        read(f"{site.url}/a")
    assert len(site.cuts) == 16


def test_a_file_that_changed_during_a_break_is_noticed(site, no_pauses):
    site.files["/a"], site.cuts = DATA, [1000]
    site.on_cut = lambda: site.files.update({"/a": framed([r.upper() for r in numbered(2000)])})
    with pytest.raises(CorruptRecordError, match="has changed since it was opened"):
        read(f"{site.url}/a")


def test_a_file_that_ends_before_the_break_by_then_is_noticed(site, no_pauses):
    site.files["/a"], site.cuts = DATA, [1000]
    site.on_cut = lambda: site.files.update({"/a": framed(numbered(3))})
    with pytest.raises(tr.TruncatedFileError, match="has changed since it was opened"):
        read(f"{site.url}/a")


def test_a_dataset_takes_one_request_for_a_record_and_notices_a_change(site):
    site.files["/a"] = DATA
    dataset = tr.Dataset(f"{site.url}/a", bytes)
    site.requests.clear()
    assert dataset[1] == b"record 1"
    assert site.requests == [("GET", "/a", "bytes=24-47")]
    site.files["/a"] = framed([record.upper() for record in numbered(2000)])
    with pytest.raises(CorruptRecordError, match="has changed"):
        dataset[1]


@pytest.mark.parametrize("status", [400, 401, 403])
def test_a_refusal_to_speak_of_an_absent_manifest_does_not_block_the_file(site, status):
    site.files["/a-00000-of-00001"], site.absent_status = DATA, status
    assert read(f"{site.url}/a-00000-of-00001") == numbered(2000)
    assert len(tr.Dataset(f"{site.url}/a-00000-of-00001", bytes)) == 2000


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("d", "a b|é %41"),
        ("d/", "a b|é %41"),
        ("d/a*", "a b"),
        ("d/*?sig=12345678", "a b|é %41"),
        ("*/*/c", "sub/c"),
        ("d/**", "é %41|a b|sub/c"),
    ],
)
def test_folders_and_globs_follow_pages_of_links(site, source, expected):
    site.files = {f"/d/{n}": framed([n.encode()]) for n in ("a b", "é %41", "sub/c", "a.json")}
    found = read(f"{site.url}/{source}")
    assert sorted(found) == sorted(expected.encode().split(b"|"))


def test_a_folder_of_shards_is_held_to_its_manifest(site, tmp_path):
    with tr.ShardedWriter(tmp_path / "a", bytes, max_records=2) as writer:
        writer.write_many(numbered(6))
    site.files = {f"/d/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    assert read(f"{site.url}/d") == tr.Dataset(f"{site.url}/d/a-*", bytes)[:] == numbered(6)
    del site.files["/d/a-00001-of-00003"]
    with pytest.raises(CorruptRecordError, match="missing"):
        read(f"{site.url}/d")


@pytest.mark.parametrize("source", ["d", "d?sig=12345678", "d/a-*?sig=12345678"])
def test_a_manifest_on_a_page_of_links_is_never_passed_over(site, tmp_path, source):
    with tr.ShardedWriter(tmp_path / "a", bytes) as writer:
        writer.write_many(numbered(6))
    site.files = {f"/d/{path.name}": path.read_bytes() for path in tmp_path.iterdir()}
    assert read(f"{site.url}/{source}") == numbered(6)
    site.refuse = lambda method, path: "manifest" in path and (403, {})
    with pytest.raises(PermissionError):
        read(f"{site.url}/{source}")


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, PermissionError), (403, PermissionError), (503, OSError), (404, FileNotFoundError)],
)
def test_an_error_says_what_the_server_said(site, no_pauses, status, kind):
    site.status = status
    with pytest.raises(
        OSError, match="No such file" if status == 404 else f"HTTP {status}"
    ) as error:
        read(f"{site.url}/a")
    assert error.type is kind


def everything_shown_of(error):
    shown = "".join(traceback.format_exception(error))
    while error is not None:
        shown, error = shown + repr(error) + repr(vars(error)), error.__cause__ or error.__context__
    return shown


def test_no_error_or_repr_shows_a_password_or_signature(site, no_pauses, caplog):
    password, signature = "pass" + "w0rd", "s1gn" + "ature99"
    site.files = {"/a": DATA, "/cut": DATA[:-1], "/a.gz": gzip.compress(DATA)}

    def signed(path, host=site.url):
        return f"{host.replace('://', f'://me:{password}@')}/{path}?X-Sig={signature}&n=1"

    def refused(status, call):
        site.status = status
        call()

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = closed.getsockname()[1]
        reader, dataset = tr.Reader(signed("a"), bytes), tr.Dataset(signed("a"), bytes)
        attempts = [
            lambda: read(signed("absent")),
            lambda: read(signed("*.none")),
            lambda: read(signed("cut")),
            lambda: read(f"simplecache::{signed('cut')}"),
            lambda: read(f"zip://a::{signed('a')}"),
            lambda: read(Path(signed("a"))),
            lambda: read(f" {signed('a')}"),
            lambda: read(signed("a", f"http://127.0.0.1:{nobody}")),
            lambda: read(f"ftp://me:{password}@127.0.0.1:{nobody}/a"),
            lambda: read(f"ftp://me:{password}/x@127.0.0.1:{nobody}/a"),
            lambda: read(f"unknown://me:{password}@host/a"),
            lambda: tr.Dataset(signed("a.gz"), bytes),
            lambda: tr.Writer(signed("new"), bytes).close(),
            lambda: tr.Writer(signed("new"), bytes, mode="append", compression="gzip"),
            lambda: aio.Writer(signed("new"), bytes, mode="append", compression="gzip"),
            lambda: tr.ShardedWriter(signed("{x}"), bytes),
            lambda: refused(403, lambda: list(reader)),
            lambda: refused(503, lambda: dataset[3]),
        ]
        shown = [repr(reader), repr(dataset)]
        for attempt in attempts:
            with pytest.raises((OSError, ValueError, tr.TypedRecordError)) as caught:
                attempt()
            shown.append(everything_shown_of(caught.value))
    assert [text for text in (*shown, caplog.text) if password in text or signature in text] == []


def test_the_check_command_shows_no_password(site):
    runner = pytest.importorskip("click.testing").CliRunner()
    from typedrecord._cli.commands import command_line

    site.files = {"/a": DATA}
    url = f"{site.url.replace('://', '://me:passw0rd@')}/a"
    result = runner.invoke(command_line, ["check", "--model", "tests.adapters.samples:Row", url])
    assert f"cannot check against '{site.url}/a'" in result.output
    assert "passw0rd" not in result.output


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("sftp://me:p@ss@host:22/a@b", "sftp://host:22/a@b"),
        ("https://token@host:8080/a b?x", "https://host:8080/a b"),
        ("http://host:8080/a@b", None),
        ("http://[::1]:8080/a@b", None),
        ("abfs://box@account.net/a?sv=1&sig=abc/def", "abfs://box@account.net/a"),
        ("zip://a?.rec::https://host/b.zip?sig=1", "zip://a?.rec::https://host/b.zip"),
        ("hf://datasets/me/set@main/p?-k=v", None),
        ("s3://bucket/p?-key=v/a", None),
    ],
)
def test_a_name_loses_its_secrets_and_nothing_else(url, expected):
    assert redacted(url) == (expected or url)


def test_a_forked_child_leaves_its_parents_download_alone(site, monkeypatch):
    monkeypatch.setattr("typedrecord._storage.remote.web._CHUNK_BYTES", 1000)
    site.files["/a"], site.pause = DATA, 0.3
    records = iter(tr.Reader(f"{site.url}/a", bytes))
    assert next(records) == b"record 0"
    assert in_a_child(lambda: list(records) == numbered(1999, start=1)) == "True"
    assert list(records) == numbered(1999, start=1)
    assert [method for method, *_ in site.requests].count("GET") == 2
