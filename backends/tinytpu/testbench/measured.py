"""The program images that the design's authors ran on RTL, and the cycles that they published.

The figures are from github.com/sunwookim028/allo, for the frozen design with QD=16 and an AXI latency of 0. Each image
is their baseline GEMM of the shape beside it, named here by the first 128 bits of its little-endian words' SHA-256.
"""

import hashlib

from ..machine import Build, Program

# For each T and MAXDIM, and each image: its cycles at each DMA_WORDS.
_PUBLISHED = {
    (4, 64): {
        "6e6ac496300e16cd9db8dadddf6be8b9": {1: 584, 16: 443},  # 4x16x16 with ReLU
        "d0d5164cb4dbaff309825b69f795defb": {1: 566, 16: 420},  # 4x16x16
        "bf45e95a15d22ea4f417497905ed79ff": {1: 542, 16: 378},  # 4x16x12 with ReLU
        "1328ea5136fd8b334c5e4020abd2c8f2": {1: 407, 16: 270},  # 4x12x8
        "74bfb2a0d68d77709e49bf08a61e1a4d": {1: 1636, 16: 1156},  # 8x32x32 with ReLU
        "14a35f73969b8b0f514bff48318d32e7": {1: 1145, 16: 665},  # 8x32x16
        "f691ecec6952a324beed72e50b4234d1": {1: 222},  # 4x4x4
        "7eb54ee0574de900f57204902e6ef4d5": {1: 361},  # 8x8x8
        "2d06c02edc61d917670ff099aba1e1a3": {1: 567},  # 12x12x12
        "a918f1ba5d82a15a24eb4f2a0684ddb6": {1: 676},  # 16x16x8
        "53a444ac218ded67d8164642d301cb78": {1: 868},  # 16x16x16
    },
    (4, 16): {
        "ab16b7c471a8ce7b8d6e890e4ec12913": {1: 175, 4: 175},  # 4x4x4
        "4a497650e283a1670a29d9b65569c185": {1: 265, 4: 265},  # 8x8x8
        "d17cbf4fe4b2ad2d27c58395fa564282": {1: 421, 4: 386},  # 12x12x12
        "9b97f50df9bb85f244ae6ab43f82a36b": {1: 482, 4: 435},  # 16x16x8
        "45b99d7cdbd5d06df5ba75dc4842d49f": {1: 674, 4: 627},  # 16x16x16
        "b4c8095d396f434b3bf8b2cab2894602": {1: 738},  # 16x16x16 with ReLU
        "29d41808ab4fd23a913ac100cc0aa761": {1: 172},  # 4x4x4, without its loop of one trip
        "8d8ee5ad96dfe9ac5e0e7a3fd98e51aa": {1: 442, 4: 442},  # 4x16x16 with ReLU
        "46f32229d455881be6d9b555ad958878": {1: 419, 4: 419},  # 4x16x16
        "24c7ce7c51dac897e4b59f98a92f99e4": {1: 377, 4: 377},  # 4x16x12 with ReLU
        "c134237976a5bc44738e89b1d46a40a7": {1: 269, 4: 269},  # 4x12x8
    },
    (8, 32): {
        "b70ed9c4eea0e286a3814fac86620ae0": {1: 426},  # 16x16x16
    },
}
MEASURED = {
    (digest, Build(T=lanes, MAXDIM=side, QD=16, DMA_WORDS=words)): cycles
    for (lanes, side), images in _PUBLISHED.items()
    for digest, runs in images.items()
    for words, cycles in runs.items()
}


def digest_of(words: list[int]) -> str:
    return hashlib.sha256(b"".join(word.to_bytes(8, "little") for word in words)).hexdigest()[:32]


def cycles_on_rtl(program: Program) -> int | None:
    return MEASURED.get((digest_of(program.words), program.build))
