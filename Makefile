# Each target makes the virtual environment that it needs. PYTHON is any of 3.10 to 3.13.
PYTHON ?= python3

.PHONY: demo test lint benchmark clean

demo: .venv-demo/ready
	.venv-demo/bin/python -m tilelang demo

test: .venv/ready
	.venv/bin/python -m pytest -n auto --dist loadfile

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy tilelang backends
	.venv/bin/lint-imports

benchmark: .venv/ready
	.venv/bin/python benchmarks/compare_backends.py
	.venv/bin/python benchmarks/compiler_speed.py
	.venv/bin/python benchmarks/cache_load.py
	.venv/bin/python benchmarks/cpu_speed.py
	.venv/bin/python benchmarks/scaling.py

clean:
	rm -rf .venv .venv-demo build dist tilelang-demo *.egg-info

.venv-demo/ready: pyproject.toml setup.py
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/python -m pip install --quiet --editable .
	touch $@

.venv/ready: pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --editable '.[dev]'
	touch $@
