"""The entry point of an exported model's run.py. It takes the steps that model.json lists."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .devices import TTNN_LOCK, default_device, is_open
from .launcher import host_dtype
from .npy_files import difference, read_array
from .trace import Trace
from .ttnn_device import TtnnDevice

MODEL_FORMAT_VERSION = 1
HOST_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {}  # run.py adds them at its end


def checked(value: Any, described: Mapping[str, Any]) -> np.ndarray:
    """A copy of an input, in the model's own dtype."""
    array, name, dtype = np.asarray(value), described["name"], described["dtype"]
    if list(array.shape) != described["shape"]:
        raise ValueError(f"{name} must have the shape {tuple(described['shape'])}, and has {array.shape}")
    if array.dtype.kind not in "biuf" and "float" not in array.dtype.name:
        raise ValueError(f"{name} must hold plain numbers, and has the dtype {array.dtype}")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtype)
    if "float" not in dtype and (wrong := array[converted != array]).size:
        raise ValueError(f"{name} holds {wrong[0]}, which is no {dtype}")
    return converted


def _described(folder: Path) -> dict[str, Any]:
    try:
        model = json.loads((path := folder / "model.json").read_bytes())
        version = model["format_version"]
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{path} is damaged; export the model again") from None
    if version != MODEL_FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, and this reads format {MODEL_FORMAT_VERSION}")
    return dict(model)


def _plain(array: np.ndarray) -> np.ndarray:
    """NumPy itself lacks the narrowest floats."""
    return np.array(array, array.dtype if array.dtype.isbuiltin == 1 else np.float32, order="C")


class Model:
    """The exported model. Call it with an array for each of `inputs`, in order or by name.

    It gives an array for each of `outputs`: one bare, or else a tuple. The tensors that `state` names stay on the
    device between calls. By default the folder is that of this file, and the device is the one that is open.
    """

    def __init__(self, folder: str | Path | None = None, device: Any = None) -> None:
        self.folder = Path(__file__).resolve().parent if folder is None else Path(folder)
        self._model = model = _described(self.folder)
        self.name = model["name"]
        self.inputs, self.outputs, self.state = (
            [each["name"] for each in model[kind]] for kind in ("inputs", "outputs", "state")
        )
        self._sources = {file: (self.folder / file).read_text(encoding="utf-8") for file in model["sources"]}
        self._built: dict[int, Any] = {}
        self._calls: dict[int, TtnnDevice] = {}  # a kernel's launches share their alarm
        self.device = default_device() if device is None else device
        self._device = TtnnDevice(self.device, {}, {})
        self._device.check(model)
        self.trace = Trace(self.name)
        self._kept: dict[int, Any] = {}  # the values that last from call to call
        with TTNN_LOCK:
            for each in (*model["constants"], *model["weights"], *model["state"]):
                array = self._read(each)
                self._kept[each["value"]] = self._upload(each, array) if "storage" in each else array

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        pairs = list(zip(self._model["inputs"], self._in_order(arrays, named), strict=True))
        inputs = {described["value"]: checked(array, described) for described, array in pairs}
        with TTNN_LOCK:
            self._require_open()
            values = self._values(inputs)
            self._kept |= {each["value"]: values[each["new"]] for each in self._model["state"] if "new" in each}
        results = tuple(_plain(values[each["value"]]) for each in self._model["outputs"])
        for described, array in pairs:
            if "new" in described and isinstance(array, np.ndarray):  # the model changes it in place
                array[...] = values[described["new"]]
        return results[0] if len(results) == 1 else results

    def _values(self, inputs: Mapping[int, np.ndarray]) -> dict[int, Any]:
        model, values = self._model, {**self._kept, **inputs}
        self._take(model["before"], values)
        given = [values[each["inputs"][0]] for each in model["uploads"]]

        def upload() -> list[Any]:
            return [self._upload(*pair) for pair in zip(model["uploads"], given, strict=True)]

        def launches(tensors: Sequence[Any]) -> list[Any]:
            own = values | {each["result"]: tensor for each, tensor in zip(model["uploads"], tensors, strict=True)}
            self._take(model["steps"], own)
            return [own[each] for each in model["results"]]

        values |= zip(model["results"], self.trace(self.device, None, given, upload, launches), strict=True)
        self._take(model["after"], values)
        return values

    def read_state(self, name: str) -> np.ndarray:
        described = self._state(name)
        with TTNN_LOCK:
            kept = self._kept[described["value"]]
            return _plain(self._download(described, kept) if "storage" in described else kept)

    def write_state(self, name: str, array: Any) -> None:
        described = self._state(name)
        array = checked(array, described)
        with TTNN_LOCK:
            if "storage" in described:
                self._device.refill(self._kept[described["value"]], array)
            else:
                self._kept[described["value"]] = array

    def reset(self) -> None:
        """Puts the state back as it was exported."""
        for each in self._model["state"]:
            self.write_state(each["name"], self._read(each))

    def _state(self, name: str) -> Mapping[str, Any]:
        self._require_open()
        if name not in self.state:
            raise ValueError(f"{self.name} has no state {name!r}; it has {self.state}")
        return dict(self._model["state"][self.state.index(name)])

    def _require_open(self) -> None:
        if not is_open(self.device):
            raise RuntimeError(f"the device that held {self.name} has been closed; make a new Model")

    def _in_order(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        rest = self.inputs[len(arrays) :]
        if len(arrays) > len(self.inputs) or set(named) != set(rest):
            given = f"{len(arrays)} by position" + (f", and {', '.join(named)}" if named else "")
            state = f". Its state, {self.state}, is set with write_state" if self.state else ""
            raise TypeError(f"{self.name} takes the inputs {self.inputs}, and was given {given}{state}")
        return [*arrays, *(named[name] for name in rest)]

    def _read(self, described: Mapping[str, Any]) -> np.ndarray:
        """A file has the bits of a dtype that NumPy lacks, as unsigned integers. Zeros need no file."""
        if described["file"] is None:
            return np.zeros(described["shape"], described["dtype"])
        array, dtype = read_array(path := self.folder / described["file"]), np.dtype(described["dtype"])
        stored = dtype if dtype.isbuiltin == 1 else np.dtype(f"u{dtype.itemsize}")
        if (list(array.shape), array.dtype) != (described["shape"], stored):
            wanted, found = f"{stored} {tuple(described['shape'])}", f"{array.dtype} {array.shape}"
            raise ValueError(f"{path} must hold {wanted}, and holds {found}")
        return array.view(dtype)

    def _upload(self, step: Mapping[str, Any], array: np.ndarray) -> Any:
        stored = np.atleast_1d(array).astype(host_dtype(step["storage"]), order="C")
        return self._device.upload(stored, step["storage"])

    def _download(self, step: Mapping[str, Any], tensor: Any) -> np.ndarray:
        return self._device.download(tensor, step["storage"])[0].astype(step["dtype"]).reshape(step["shape"])

    def _take(self, steps: Sequence[Mapping[str, Any]], values: dict[int, Any]) -> None:
        """Each step makes a value from others, and says which are of no more use."""
        try:
            for step in steps:
                values[step["result"]] = self._result(step, *[values[each] for each in step["inputs"]])
                for each in step["frees"]:
                    del values[each]
        finally:
            self._calls = {}

    def _result(self, step: Mapping[str, Any], *inputs: Any) -> Any:
        ttnn = self._device.ttnn
        match step["op"]:
            case "host":
                return HOST_FUNCTIONS[step["function"]](*step["arguments"], *inputs, **step["keywords"])
            case "upload":
                return self._upload(step, *inputs)
            case "download":
                return self._download(step, *inputs)
            case "allocate":
                place = step["in_l1"] and self._device.config_in_l1(**step["in_l1"])
                return self._call(step).allocate(step["shape"], step["storage"], step["is_zeroed"], place)
            case "allocate_rows":
                form = ttnn.Shape(step["shape"]), getattr(ttnn, step["storage"]), ttnn.ROW_MAJOR_LAYOUT
                return ttnn.allocate_tensor_on_device(*form, self.device, ttnn.DRAM_MEMORY_CONFIG)
            case "launch":
                program = {**self._model, "name": step["name"], "scalars": step["scalars"]}
                placed = dict(zip(step["views"], inputs, strict=True))
                return self._call(step).launch(step["launch"], program, placed)
            case "check_alarm":
                if self._call(step).alarm_has_sounded():
                    raise ValueError(step["message"])
                return None
            case "check_assertions":
                for number in np.flatnonzero(np.max(self._device.download(inputs[0], step["storage"]), axis=0)):
                    raise ValueError(step["messages"][number])
                return None
            case "reshape":
                return ttnn.reshape(*inputs, step["shape"])
            case "with_padding":
                return ttnn.reshape(*inputs, step["shape"], step["shape"])
            case "permute":
                return ttnn.permute(*inputs, step["order"])
            case "slice":
                return ttnn.slice(*inputs, step["starts"], step["stops"], step["steps"])
            case "concat":
                return ttnn.concat(list(inputs), step["axis"])
        raise ValueError(f"model.json has a step that this cannot take: {step['op']!r}")

    def _call(self, step: Mapping[str, Any]) -> TtnnDevice:
        """The last call's alarm is freed first, as the places in L1 were planned without it."""
        if step["call"] not in self._calls:
            self._calls = {step["call"]: TtnnDevice(self.device, self._sources, self._built)}
        return self._calls[step["call"]]


def call_once(folder: Path) -> None:
    """Reads inputs/NAME.npy, writes outputs/NAME.npy, and compares those with any expected/NAME.npy."""
    described = _described(folder)["inputs"]
    inputs = [checked(read_array(folder / "inputs" / f"{each['name']}.npy"), each) for each in described]
    results = (model := Model(folder))(*inputs)
    (folder / "outputs").mkdir(exist_ok=True)
    for name, result in zip(model.outputs, results if isinstance(results, tuple) else [results], strict=True):
        np.save(folder / "outputs" / f"{name}.npy", result)
        print(f"wrote outputs/{name}.npy")
        if (path := folder / "expected" / f"{name}.npy").exists():
            error = difference(result, read_array(path))
            print(f"{name} differs from expected/{name}.npy by {error:.3%} of the largest value")


def command() -> str | None:
    """What went wrong, if anything."""
    if sys.argv[1:]:
        return f"usage: python run.py\n\n{__doc__}"
    try:
        call_once(Path(__file__).resolve().parent)
    except (IndexError, OSError, ValueError) as error:
        return str(error)
    return None
