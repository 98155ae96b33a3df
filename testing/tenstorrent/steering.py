"""Holds the slice of a program that a report runs to a simulation of the whole."""

from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.runtime.launcher import run_program
from tilelang_backends.tenstorrent.simulator.device import SimulatedDevice
from tilelang_backends.tenstorrent.timing.model import assemble


def assert_steered_alike(kernel, inputs):
    """Gives the names of the tensors and scalars that steer it."""
    executable = kernel._executable
    form, arguments = executable._fast, kernel.copied_arguments(inputs)
    steered = [code.launch.number for code in assemble(form.program) if code.depends_on_data]
    if not steered or executable._fast.program.type.assertions:
        return set()
    described, steering = describe(form.program, arguments.scalars), executable._reporter.steering(form)
    arrays = {name: array for name, array in arguments.tensors.items() if name not in arguments.outputs}
    run_program(described, device := SimulatedDevice(form.program, form.code), arrays)
    sliced = steering.tapes(described, {name: arrays[name] for name in steering.names & arrays.keys()})
    for number in steered:
        if any(each.forms for each in form.program.launches[number].kernels):
            continue  # a core's own kernel may use fewer words than the one that is timed
        assert sliced[number] == device.tapes[number]
    return steering.names
