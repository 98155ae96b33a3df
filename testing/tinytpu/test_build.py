import dataclasses

import numpy as np
import pytest

from tilelang_backends.tinytpu.machine import Build


@pytest.mark.parametrize(
    ("build", "derived"),
    [
        (Build(), (16, 1024, 1024, 136, 24)),
        (Build(T=8, MAXDIM=16), (2, 64, 64, 128, 24)),
        (Build(T=8, MAXDIM=128, IMEM_SIZE=16), (16, 2048, 2048, 264, 4)),
        (Build(SPAD_ROWS=2048, NVR=1025, NAR=130), (16, 2048, 1025, 130, 24)),
    ],
)
def test_derived_sizes(build, derived):
    assert (build.WPR, build.SPAD_ROWS, build.NVR, build.NAR, build.max_instructions) == derived


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"T": 2}, "T must be at least 4"),
        ({"T": 4.0}, "T must be an integer"),
        ({"MAXDIM": 0}, "MAXDIM must be at least 4"),
        ({"MAXDIM": 30}, "MAXDIM must be a multiple of 4"),
        ({"MAXDIM": 92}, "MAXDIM=92 is too large for T=4"),
        ({"QD": 1}, "QD must be at least 2"),
        ({"DMA_WORDS": 0}, "DMA_WORDS must be at least 1"),
        ({"DMA_WORDS": True}, "DMA_WORDS must be an integer"),
        ({"SPAD_ROWS": 1023}, "SPAD_ROWS must be at least 1024"),
        ({"NVR": 2049}, "NVR must be at most 2048"),
        ({"NAR": 129}, "NAR must be at least 130"),
        ({"IMEM_SIZE": 8}, "IMEM_SIZE must be at least 16"),
        ({"IMEM_SIZE": 60}, "IMEM_SIZE must be a multiple of 8"),
    ],
)
def test_refuses(parameters, message):
    with pytest.raises(ValueError, match=message):
        Build(**parameters)


def test_is_a_frozen_value():
    assert {Build(), Build(T=np.int64(4), NAR=136)} == {Build()}
    assert dataclasses.replace(Build(), QD=8) == Build(QD=8)
    with pytest.raises(dataclasses.FrozenInstanceError):
        Build().T = 8
