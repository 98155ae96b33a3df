"""Has TT-Metal build kernels on a device that runs nothing, and reads the sizes of the binaries."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tilelang_backends.tenstorrent.runtime.devices import chip_of, default_device
from tilelang_backends.tenstorrent.runtime.ttnn_device import TtnnDevice

from .resident import exact_form_of

BINARIES = {"reader": ["*risc"], "compute": ["trisc0", "trisc1", "trisc2"], "writer": ["*risc"]}
THREADS = {"reader": ["reader"], "compute": ["unpack", "math", "pack"], "writer": ["writer"]}


def without_running(module, *arguments):
    """Runs a module in a process whose device only builds, which a cluster descriptor with no simulator gives."""
    descriptor = Path(os.environ.get("TT_METAL_SIMULATOR", ""), "cluster_descriptor.yaml")
    if not descriptor.exists():
        pytest.skip("there is no simulator with a cluster descriptor")
    unset = ("TT_METAL_SIMULATOR", "TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    env["TT_METAL_MOCK_CLUSTER_DESC_PATH"] = str(descriptor)
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


def binutil(name, *arguments):
    root = Path(os.environ["TT_METAL_RUNTIME_ROOT"], "runtime/sfpi/compiler/bin")
    return subprocess.run(
        [root / f"riscv-tt-elf-{name}", *arguments], capture_output=True, text=True, check=True
    ).stdout


def text_and_data(binary):
    return tuple(map(int, binutil("size", binary).splitlines()[1].split()[:2]))


def binaries(kind, source):
    """By thread, from TT-Metal's cache, which keeps each kernel's source beside them. The newest build counts."""
    name, arch = "chlkc_math.cpp" if kind == "compute" else "kernel_includes.hpp", f"/{chip_of(default_device())}/"
    cache = Path(os.environ["TT_METAL_CACHE"])
    folders = [path.parent for path in cache.glob(f"*/kernels/*/*/{name}") if source in path.read_text()]
    own = [folder for folder in folders if any(arch in path.read_text() for path in folder.glob("*/*.o.dephash"))]
    folder = max(own, key=os.path.getmtime)
    return {
        thread: next(folder.glob(f"{binary}/{binary}.elf"))
        for thread, binary in zip(THREADS[kind], BINARIES[kind], strict=True)
    }


def estimated_and_built(kernel):
    """The bytes of each binary of each launch that ttnn has built for a kernel. Of its forms, the largest counts."""
    compiled = [kernel._executable._fast, exact_form_of(kernel)]
    ran = [each for each in compiled if each and any(each.built.values())] or compiled[:1]
    for sources, launch in ((each.sources, launch) for each in ran for launch in each.program.launches):
        built = Counter()
        for form in (form for each in launch.kernels for form in each.forms or [each]):
            found = binaries(form.kind, sources[form.file])
            built |= {thread: sum(text_and_data(path)) for thread, path in found.items()}
        yield launch.code_bytes, built


def assert_estimate_holds(kernel):
    if {"TT_METAL_CACHE", "TT_METAL_RUNTIME_ROOT"} <= os.environ.keys():  # they say where the binaries and SFPI are
        for estimate, built in estimated_and_built(kernel):
            assert all(size <= estimate[thread] for thread, size in built.items()), f"{built} is over {estimate}"


def build(program, sources, number=0, tensor_for=None):
    """The binaries of a launch, by thread. `tensor_for` makes a tensor in a given storage."""
    device, launch = TtnnDevice(default_device(), sources, {}), program["launches"][number]
    tensor_for = tensor_for or (lambda storage: device.allocate([32, 32], storage))
    launch["cores"] = max(launch["cores"], 1)
    device.launch(number, program, {name: tensor_for(view["storage"]) for name, view in launch["views"].items()})
    files = {kind: (kernel["forms"] or [kernel])[0]["file"] for kind, kernel in launch["kernels"].items()}
    return {thread: path for kind, file in files.items() for thread, path in binaries(kind, sources[file]).items()}
