"""Follows one kernel's state through its loops and branches, and puts each call to the rules.

Where paths meet, it keeps what is kindest to the program. So a rule objects only to a call that is wrong however it
was reached, and two branches on one condition are no false alarm.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .steps import Branch, Call, Loop, Step

UNKNOWN = "unknown"
_MOST_TRIPS = 3  # after these, what still changes from trip to trip is given up


@dataclass
class State:
    """A fact is None until it is set. A bound is the most that an amount can be, and starts at 0."""

    facts: dict[Any, Any] = field(default_factory=dict)
    bounds: dict[Hashable, float] = field(default_factory=dict)

    def copy(self) -> "State":
        return State(dict(self.facts), dict(self.bounds))

    def set(self, key: Hashable, value: Any) -> None:
        if value is None:
            self.facts.pop(key, None)
        else:
            self.facts[key] = value

    def known(self, key: Hashable) -> Any:
        """The fact, or None if it is not set on every path."""
        value = self.facts.get(key)
        return None if value is UNKNOWN else value

    def differs(self, key: Hashable, wanted: Any) -> bool:
        value = self.facts.get(key)
        return value is not UNKNOWN and value != wanted

    def most(self, key: Hashable) -> float:
        return self.bounds.get(key, 0)

    def bound(self, key: Hashable, amount: float) -> None:
        if amount:
            self.bounds[key] = amount
        else:
            self.bounds.pop(key, None)

    def meet(self, other: "State", either: Callable[[float, float], float] = max) -> None:
        for key in self.facts.keys() | other.facts.keys():
            if self.facts.get(key) != other.facts.get(key):
                self.facts[key] = UNKNOWN
        for key in self.bounds.keys() | other.bounds.keys():
            if self.most(key) != other.most(key):
                self.bounds[key] = either(self.most(key), other.most(key))


Rule: TypeAlias = Callable[[State], None]  # checks one call in a state, and changes the state as the call does


def follow(steps: Sequence[Step], rules: dict[Call, list[Rule]], state: State) -> None:
    for step in steps:
        if isinstance(step, Call):
            for rule in rules[step]:
                rule(state)
        elif isinstance(step, Branch):
            other = state.copy()
            follow(step.arms[0], rules, state)
            follow(step.arms[1], rules, other)
            state.meet(other)
        else:
            _follow_loop(step, rules, state)


def _follow_loop(loop: Loop, rules: dict[Call, list[Rule]], state: State) -> None:
    """A loop whose length is not known is taken to run several times."""
    for trip in range(_MOST_TRIPS if loop.trips is None else min(loop.trips, _MOST_TRIPS)):
        before = state.copy()
        follow(loop.body, rules, state)
        if state == before or trip + 1 == loop.trips:
            return
    while loop.trips != 0:
        state.meet(before, lambda _a, _b: math.inf)
        if state == before:
            return
        before = state.copy()
        follow(loop.body, rules, state)
