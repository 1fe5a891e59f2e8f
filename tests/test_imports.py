import re
import subprocess
import sys

import pytest

OPTIONAL = {
    *("PIL", "apache_beam", "click", "fsspec", "hypothesis", "pandas", "pyarrow", "tqdm"),
    *("tensorboard", "tensorflow", "torch", "isal", "jinja2", "leather", "pyspark", "ray"),
}


def run(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_importing_every_top_level_name_loads_no_optional_dependency():
    done = run(
        "import sys; from typedrecord import *\n"
        "import typedrecord.aio, typedrecord.compat, typedrecord.tensorboard\n"
        "print(*sys.modules)"
    )
    loaded = {name.partition(".")[0] for name in done.stdout.split()}
    assert "pydantic" in loaded, done.stderr
    assert loaded & OPTIONAL == set()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("testing", "hypothesis", "testing"),
        ("report", "leather", "report"),
        ("torch", "torch", "torch"),
        ("tensorflow", "tensorflow", "tensorflow"),
        ("arrow", "pyarrow", "arrow"),
        ("beam", "apache_beam", "beam"),
        ("spark", "pyspark", "spark"),
        ("ray", "ray", "ray"),
    ],
)
def test_a_missing_dependency_says_what_to_install(module, package, extra):
    done = run(f"import sys; sys.modules[{package!r}] = None; import typedrecord.{module}")
    assert re.search(rf"pip install .*'{package.replace('_', '-')}(\[\w+\])?>=", done.stderr)
    assert f"the {extra} extra" in done.stderr
