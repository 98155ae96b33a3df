"""`.ci/real-stack` passes only if each of its runs passes a test. A stand-in for the stack runs a chosen test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")

# Runs pytest on `chosen.py` where its arguments hold $ODD_RUN, and says of any other run that a test passed.
SIM = f"""
echo "$*" >> runs
[[ $* =~ --junitxml=([^ ]*) ]]
report=${{BASH_REMATCH[1]}}
if [[ $* == *$ODD_RUN* ]]; then
    exec '{sys.executable}' -m pytest -q -p no:cacheprovider -m real_stack --junitxml="$report" chosen.py
fi
echo '<testcase name="passes" />' > "$report"
"""
TESTS = {
    "passes": "@pytest.mark.real_stack\ndef test_it(): pass",
    "fails": "@pytest.mark.real_stack\ndef test_it(): assert False",
    "skipped": "@pytest.mark.real_stack\ndef test_it(): pytest.skip()",
    "deselected": "def test_it(): pass",
}


@pytest.fixture
def real_stack(tmp_path):
    def run(test="passes", odd_run="no run", machine="x86_64", scripts="scripts"):
        programs = {"bin/uname": f"echo {machine}", "bin/make": "", "tilelang-ci/stack/venv/bin/python": ""}
        for name, text in (programs | {"scripts/setup.sh": "", "scripts/sim.sh": SIM}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
            (tmp_path / name).chmod(0o755)
        project = tmp_path / "project"
        shutil.copytree(Path(__file__).parents[1] / ".ci", project / ".ci")
        (project / "chosen.py").write_text(f"import pytest\n{TESTS[test]}\n")
        env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}", "XDG_CACHE_HOME": str(tmp_path), "ODD_RUN": odd_run}
        env |= {"TT_STACK_SCRIPTS": str(tmp_path / scripts) if scripts else "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.run(
            ["bash", project / ".ci/real-stack"], env=env, capture_output=True, text=True, check=False
        )

    return run


def test_it_passes_and_runs_every_file_of_real_stack_tests(real_stack, tmp_path):
    assert real_stack("passes", "test_real_prints").returncode == 0
    root, runs = Path(__file__).parents[1], (tmp_path / "project/runs").read_text()
    marked = [
        path
        for path in root.glob("testing/*/test_*.py")
        if "pytestmark" in (text := path.read_text()) and "mark.real_stack" in text
    ]
    assert len(marked) > 5 and [path for path in marked if str(path.relative_to(root)) not in runs] == []


@pytest.mark.parametrize(
    ("test", "odd_run"),
    [
        ("skipped", "blackhole"),
        ("skipped", "tenstorrent/test_real_stack.py"),
        ("skipped", "test_real_prints"),
        ("skipped", "models"),
        ("deselected", "test_real_kernels"),
        ("fails", "test_real_mesh"),
    ],
)
def test_one_run_that_passes_no_test_fails_it(real_stack, test, odd_run):
    done = real_stack(test, odd_run)
    assert done.returncode == 1
    assert test != "skipped" or "No real-stack test ran" in done.stdout + done.stderr


@pytest.mark.parametrize("setting", [{"machine": "aarch64"}, {"scripts": "misspelt"}])
def test_it_fails_where_it_is_given_a_stack_that_cannot_run(real_stack, setting):
    done = real_stack(**setting)
    assert done.returncode == 1 and "No real-stack test ran" in done.stderr


def test_without_the_scripts_it_says_so(real_stack):
    done = real_stack(scripts=None)
    assert done.returncode == 0 and "DID NOT RUN" in done.stdout
