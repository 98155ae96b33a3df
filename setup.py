"""Installs `backends/` under the import name `tilelang_backends`; the rest is in pyproject.toml."""

from setuptools import find_packages, setup

core = find_packages(include=["tilelang", "tilelang.*"])
backends = ["tilelang_backends", *(f"tilelang_backends.{name}" for name in find_packages("backends"))]

setup(
    packages=core + backends,
    package_dir={"tilelang": "tilelang", "tilelang_backends": "backends"},
    package_data={
        "tilelang": ["py.typed", "report/pictures/page.css", "report/pictures/page.js", "workloads/*.json"],
        "tilelang_backends": ["py.typed"],
        "": ["cpp/*.h", "measured/*.csv"],
    },
)
