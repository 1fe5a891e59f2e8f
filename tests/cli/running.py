"""Runs the command in this process, or in another."""

import io
import itertools
import json
import os
import shlex
import subprocess
import sys
import types
from pathlib import Path
from typing import NamedTuple

import pytest

import typedrecord as tr
from typedrecord._cli import main

_numbers = itertools.count()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def objects(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return [json.loads(line, parse_constant=refuse) for line in self.out.split("\n") if line]


def run(command, *, status=0, stdin=b""):
    streams = [io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (stdin, b"", b"")]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        for name, stream in zip(("stdin", "stdout", "stderr"), streams, strict=True):
            patch.setattr(sys, name, stream)
        main(shlex.split(command))
    outcome = Outcome(stop.value.code, *(s.detach().getvalue().decode() for s in streams[1:]))
    assert status in (outcome.status, None), outcome
    return outcome


def spawn(command, *, python=(), environment=(), **options):
    checkout = str(Path(tr.__file__).parent.parent)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.Popen(
        [sys.executable, *python, "-m", "typedrecord", *shlex.split(command)],
        env=os.environ | {"PYTHONPATH": checkout} | dict(environment),
        **options,
    )


def option_for(model):
    """``--model`` and a name under which the model can be imported."""
    module = types.ModuleType(f"models_{next(_numbers)}")
    module.Model = model
    sys.modules[module.__name__] = module
    return f"--model {module.__name__}:Model"


def write(path, records, schema=dict):
    with tr.Writer(path, schema, fsync=False) as writer:
        writer.write_many(records)


def files():
    return sorted(os.listdir())
