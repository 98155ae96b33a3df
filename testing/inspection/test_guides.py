"""Runs what the guides show. A block that starts with a file's name as a comment is that file."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from tilelang.cli.main import main

DOCS = Path(__file__).parents[2] / "docs"


def pattern(shown):
    """`...` stands for anything. Figures move with the compiler, so a guide's long ones need only be figures."""
    text = re.escape(" ".join(shown.split())).replace(r"\.\.\.", ".*")
    return re.sub(r"\d+(,\d{3})+|\d+\\\.\d+|(?<=\\ )\d{4}(?=\\ )", r"[\\d,.e-]+", text).replace(r"\ .*\ ", ".*")


def follow(guide, folder, monkeypatch, capsys):
    """Gives what each command printed."""
    monkeypatch.chdir(folder)
    printed, program = {}, ""
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (DOCS / guide).read_text(encoding="utf-8")):
        if named := re.match(r"# (\w+\.\w+)\n", block):
            (folder / named[1]).write_text(block, encoding="utf-8")
        elif language == "python":
            program += block
        elif language == "console":
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", block):
                printed[command] = output = run(command, monkeypatch, capsys).replace(f"{folder}/", "")
                assert re.fullmatch(pattern(shown or "..."), " ".join(output.split())), f"{command} printed\n{output}"
    (folder / "program.py").write_text(program, encoding="utf-8")
    runpy.run_path(str(folder / "program.py"), run_name="__main__")
    return printed


def run(command, monkeypatch, capsys):
    words = shlex.split(command)
    with monkeypatch.context() as patch:
        while "=" in words[0]:
            patch.setenv(*words.pop(0).split("=", 1))
        assert words[0] == "tilelang"
        status = main(words[1:])
    captured = capsys.readouterr()
    assert status == ("differs from the reference" in captured.out), captured.err
    return captured.out + captured.err


@pytest.fixture
def guide(tmp_path, monkeypatch, capsys):
    return lambda name: follow(name, tmp_path.resolve(), monkeypatch, capsys)


def test_target_descriptions(guide):
    assert len(guide("targets.md")) == 6


def test_the_walkthrough(guide):
    assert len(guide("walkthrough.md")) == 5


def test_debugging(guide, tmp_path):
    printed = guide("debugging.md")
    slow, fast = (json.loads((tmp_path / name / "report.json").read_text())["cycles"] for name in ("slow", "fast"))
    assert len(printed) == 11 and 2 * fast < slow
