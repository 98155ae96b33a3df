"""Makes the rows of the SFPU's calls: those of TT-Metal's library, and those with code of our own."""

from collections.abc import Callable
from typing import Any

from .row import DeviceCall
from .table import add_init, add_row

API, UNARY = "compute_kernel_api", "eltwise_unary/"
PAIR = "dst_a dst_b dst_out"
IN_DST = {"math": "compute_in_dst"}
CUSTOM_INIT = add_init("custom_sfpu_init", "", f"compute/{API}", helpers=("custom_sfpu",), units=("sfpu",))

# What each file of cpp/ needs before it.
_NEEDS = {
    "lane_angles": ("lanewise", "lane_reciprocal"),
    "lane_division": ("lanewise", "lane_reciprocal"),
    "lane_hypot": ("lane_roots",),
    "lane_pow": ("lanewise", "lane_exp"),
}


def sfpu_init(name: str, header: str, cpp: str = "") -> DeviceCall:
    return add_init(name, "", f"compute/{header}", cpp, units=("sfpu",))


def header_of(row: DeviceCall) -> str:
    return str(row.header).removeprefix("api/compute/").removesuffix(".h")


def library(
    name: str, params: str, header: str, meaning: Callable[..., Any], init: str = "", template: str = "", **columns: Any
) -> DeviceCall:
    init = init or f"{name}_init"
    columns.setdefault("cpp", name + template)
    init_row = sfpu_init(init, header, init + template)
    return add_row(name, params, f"compute/{header}", IN_DST, meaning=meaning, init=init_row, **columns)


def custom(name: str, params: str, meaning: Callable[..., Any], cpp: str, *helpers: str) -> DeviceCall:
    """A call that the file of cpp/ with its function's name defines."""
    columns = {"meaning": meaning, "init": CUSTOM_INIT, "helpers": ("custom_sfpu", *helpers, cpp.split("<")[0])}
    return add_row(name, params, f"compute/{API}", IN_DST, cpp, **columns)


def by_faces(
    name: str,
    params: str,
    meaning: Callable[..., Any],
    face: str,
    helper: str = "lanewise",
    init: DeviceCall = CUSTOM_INIT,
    then: DeviceCall | None = None,
    mode: str = "RC",
) -> DeviceCall:
    """A call that does `face`, a C++ expression of its parameters, on each face of a tile, and `then` another call.

    A call that works in place finds its tile as slot 0. In the `mode` "R", only the top two faces take turns.
    """
    names = params.split()
    place = ("dst" if "dst" in names else "0") + ("" if mode == "RC" else f", VectorMode::{mode}")
    lines = [
        "namespace own {",
        f"inline void {name}({', '.join(f'uint32_t {param}' for param in names)}) {{",
        f"    MATH((_llk_math_eltwise_unary_sfpu_params_([=] {{ {face}; }}, {place})));",
        *([f"    {then.cpp.format(dst='dst')};"] if then else []),
        "}",
        "}",
    ]
    return add_row(
        name,
        params,
        f"compute/{header_of(init)}",
        IN_DST,
        f"own::{name}",
        meaning=meaning,
        init=init,
        helpers=("custom_sfpu", "lanewise", *_NEEDS.get(helper, ()), helper, *(then.helpers if then else ())),
        yields=then.yields if then else None,
        definition="".join(f"{line}\n" for line in lines),
    )


def by_lanes(
    name: str,
    params: str,
    meaning: Callable[..., Any],
    lane: str,
    helper: str,
    is_short: bool = False,
    copies: int = 1,
    **more: Any,
) -> DeviceCall:
    """A call that applies `lane`, a C++ function of vectors, with one of the loops of cpp/lanewise.h."""
    loop = f"map_face<{lane}>" if is_short else f"compute_face<{lane}, {copies}>"
    faces = {
        "dst": f"{loop}(0, 0)",
        PAIR: f"{loop}(dst_out, dst_a, dst_b)",
        "dst scalar": f"map_face_with<{lane}>(scalar)",
    }
    return by_faces(name, params, meaning, faces[params], helper, **more)
