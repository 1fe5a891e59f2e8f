import ast
import contextlib
import os
import pty
import sys
from pathlib import Path

import pytest

import typedrecord as tr
from tests.cli.running import run, spawn, write
from typedrecord._cli import main
from typedrecord._files import progress

HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b\x7f\u202e\r"


@pytest.mark.parametrize("command", ["--help", "convert --help"])
def test_help_imports_nothing_heavy(command):
    out, err = spawn(command, python=["-X", "importtime"]).communicate()
    modules = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    assert out.startswith(b"Usage: typedrecord")
    assert "click" in modules
    assert not modules & {"numpy", "pydantic", "tqdm", "google.protobuf"}


def test_lazy_names_are_the_ones_that_type_checkers_see():
    tree = ast.parse(Path(tr.__file__).read_text())
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    homes = {alias.name: node.module for node in block.body for alias in node.names}
    assert sorted(homes) == sorted(tr.__all__) == [n for n in dir(tr) if not n.startswith("__")]
    for name, home in homes.items():
        assert getattr(tr, name) is getattr(sys.modules[home], name)
    assert not hasattr(tr, "Raeder")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("", "Usage:"),
        ("nonsense", "No such command"),
        ("info", "Missing argument"),
        ("info ''", "the path is empty"),
        ("info absent", "absent: No such file"),
        ("count 'absent*'", "No record file matches"),
        ("events absent", "No such event file"),
        ("head -n -1 data", "not in the range"),
        ("infer --name 'a b' data", "cannot be the name of a class"),
        ("cat data --model nothing", "module:Class"),
        ("cat data --model no_such_module:Model", "No module named"),
        ("cat data --model absent.py:Model", "there is no file"),
        ("cat data --model json:Model", "has no 'Model'"),
        ("cat data --model json:JSONDecoder", "is not a schema"),
        ("cat data --model raising.py:Model", "ZeroDivisionError"),
        ("cat data --model unstorable:Model", "Model.x: "),
        ("convert data out.xlsx", "cannot write .xlsx"),
        ("convert data -", "typedrecord cat"),
        ("convert data .", "a folder"),
        ("convert data out.csv --max-records 2", "only TFRecord output"),
        ("convert data out.parquet.gz", "cannot be gzip-compressed"),
        ("convert data out --max-bytes lots", "not a size"),
        ("convert data 'out{x}' --max-records 1", "placeholder"),
        ("convert data out --encoding klingon", "not a text encoding"),
        ("convert data raising.py data", "there twice"),
        ("repair data ./data", "OUT is IN"),
        ("repair data out.zstd", "cannot write a .zstd"),
        ("convert data out --rejects bad.br", "cannot write a .br"),
        ("repair data out.csv", "repair writes TFRecord"),
        ("convert data out --encoding undefined", "not a text encoding"),
        ("index -", "standard input"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(command, cause):
    write("data", [{"x": 1}])
    Path("raising.py").write_text("1 / 0")
    Path("unstorable.py").write_text(
        "import pydantic\nclass Model(pydantic.BaseModel): x: pydantic.SecretStr"
    )
    outcome = run(command, status=2)
    assert cause in outcome.err
    assert not outcome.out


@pytest.mark.parametrize("command", ["info", "head", "cat", "count", "index", "infer", "events"])
def test_bad_data_exits_with_1_and_names_the_file(command):
    Path("data").write_bytes(b"PK\x03\x04" + bytes(range(100)))
    assert "error: data, record 0 (byte 0): this is not" in run(f"{command} data", status=1).err


def test_the_version_is_shown():
    assert run("--version").out.startswith("typedrecord ")


@pytest.mark.parametrize(
    "command",
    ["info", "info --json", "info --records", "head", "cat", "infer", "verify --model shy:Model"],
)
def test_data_cannot_drive_the_terminal(command):
    Path("shy.py").write_text("import pydantic\nclass Model(pydantic.BaseModel): x: int")
    write(f"data{HOSTILE}", [{HOSTILE: HOSTILE.replace("\x1b", "\x1b\n")}])
    outcome = run(f"{command} 'data*'", status=int("verify" in command))
    assert "[2J" in outcome.out
    assert (outcome.out + outcome.err).replace("\n", "").isprintable()


def test_a_closed_pipe_ends_quietly():
    write("data", [{"text": "x" * 1000}] * 1000)
    with spawn("cat data") as process:
        assert process.stdout.readline().startswith(b'{"text"')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_the_work_is_done_though_nobody_reads_the_warnings():
    Path("t.csv").write_text("Title\n\nx,y\n1,2\n")
    reading, writing = os.pipe()
    os.close(reading)
    status = spawn("convert t.csv out", stdout=writing, stderr=writing).wait()
    os.close(writing)
    assert (status, run("cat out").objects) == (0, [{"x": 1, "y": 2}])


def test_an_output_that_breaks_off_is_a_failure():
    write("data", [{"x": 1}])
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb"):
        assert "Broken pipe" in run(f"convert data /dev/fd/{writing}", status=1).err


@pytest.mark.parametrize("stream", ["stdin", "stdout", "stderr"])
def test_a_closed_standard_stream_is_no_fault(stream, monkeypatch):
    write("data", [{"x": 1}])
    monkeypatch.setattr(sys, stream, None)
    with pytest.raises(SystemExit) as stop:
        main(["count", "data", *["-"] * (stream == "stdin")])
    getattr(sys, stream).close()
    assert stop.value.code == 0


def test_a_limit_can_be_as_large_as_one_likes():
    write("data", [{"x": 1}])
    Path("t.csv").write_text("x\n1\n")
    assert run(f"head -n {10**30} data").out == run("head data").out
    assert "x: int" in run(f"infer --max-records {10**30} t.csv").out


@pytest.mark.parametrize("name", ["types.py", "model.v2.py"])
def test_a_models_file_can_have_any_name(name):
    write("data", [{"x": 1}])
    Path(name).write_text("import pydantic\nclass Model(pydantic.BaseModel): x: 'bool'")
    assert run(f"cat data --model {name}:Model").out == '{"x": true}\n'


def test_a_pipe_can_be_read_twice_under_an_ascii_locale():
    write("data", [{"caf\u00e9": "\u4ef7"}])
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = spawn("cat -", environment=ascii_only, stdin=-1)
    out, err = process.communicate(Path("data").read_bytes())
    assert (out.decode(), err) == ('{"caf\u00e9": "\u4ef7"}\n', b"")


def test_progress_is_shown_at_a_terminal_only(monkeypatch, capsys):
    write("data", [{"x": 1}] * 10)
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    assert run("verify data").err == ""
    screen, terminal = pty.openpty()
    with open(terminal, "w") as stderr, monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(sys, "stderr", stderr)
        main(["verify", "data"])
    drawn = b""
    with contextlib.suppress(OSError):  # Which is how Linux ends a closed terminal's output.
        while more := os.read(screen, 1 << 16):
            drawn += more
    os.close(screen)
    assert b"100%" in drawn
    assert capsys.readouterr().out == "10 good records, no faults\n"


def test_a_url_is_refused_as_a_model_without_showing_its_password():
    outcome = run("schema --model http://ada:hunter2@127.0.0.1/model.py:Model", status=2)
    assert "cannot be a URL" in outcome.err
    assert "hunter2" not in outcome.err
