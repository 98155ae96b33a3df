"""Takes down what a Python object holds, and puts that back."""

import gc
import types
from collections import OrderedDict, deque
from itertools import chain
from typing import Any

ABSENT = object()


def contents_of(value: Any) -> list[Any]:
    if isinstance(value, type):
        return list(chain.from_iterable(vars(value).items()))
    if isinstance(value, dict):
        return list(chain.from_iterable(_plain_dict(value).items(value)))
    if isinstance(value, list | set | deque):
        return list(value)
    if isinstance(value, types.CellType):
        return gc.get_referents(value)
    return [getattr(value, slot.__name__, ABSENT) for slot in _slots(value)]


def refill(value: Any, contents: list[Any]) -> None:
    if isinstance(value, type):
        _refill_class(value, dict(zip(contents[::2], contents[1::2], strict=True)))
    elif isinstance(value, dict):
        _refill_dict(value, dict(zip(contents[::2], contents[1::2], strict=True)))
    elif isinstance(value, list | set | deque):
        value.clear()
        (value.update if isinstance(value, set) else value.extend)(contents)
    elif isinstance(value, types.CellType) and contents:
        value.cell_contents = contents[0]
    else:
        for slot, item in zip(_slots(value), contents, strict=False):
            if item is not ABSENT:
                slot.__set__(value, item)


def _refill_class(kind: type, members: dict[str, Any]) -> None:
    for name in vars(kind).keys() - members.keys():
        type.__delattr__(kind, name)
    for name, member in members.items():
        if vars(kind).get(name, ABSENT) is not member:
            type.__setattr__(kind, name, member)


def _refill_dict(value: dict[Any, Any], items: dict[Any, Any]) -> None:
    plain = _plain_dict(value)
    for key, item in list(plain.items(value)):
        # A package gains a module only once, when that is first imported.
        if key not in items and not isinstance(item, types.ModuleType):
            plain.__delitem__(value, key)
    for key, item in items.items():
        plain.__setitem__(value, key, item)


def _plain_dict(value: dict[Any, Any]) -> Any:
    """The class whose methods skip a subclass's own."""
    return OrderedDict if isinstance(value, OrderedDict) else dict


def _slots(value: Any) -> list[Any]:
    classes = [each for each in type(value).__mro__ if "__slots__" in vars(each)]
    return [slot for each in classes for slot in vars(each).values() if isinstance(slot, types.MemberDescriptorType)]
