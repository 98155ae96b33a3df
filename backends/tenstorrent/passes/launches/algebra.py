"""Real numbers as formulas in a normal form, so that two ways of computing one can be seen to be equal.

A *term* is a quotient of polynomials. Each of their products is of *atoms*, and of two to the power of a polynomial.
An atom is an unknown, a maximum, a sum over an index, or any function about which nothing is known. Every term is
finite. Infinities and NaN are Python's floats.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

_MOST_PRODUCTS = 400
_ROUNDING = Fraction(1, 2**21)  # constants that differ by less, as float32 rounds them, cancel
MAX, MAX_OVER, SUM_OVER = "max", "max over", "sum over"


class Unprovable(Exception):
    pass


class Atom(NamedTuple):
    """`free` has the names of the indices that it depends on."""

    kind: Hashable
    parts: Any
    free: frozenset[Hashable]


class Product(NamedTuple):
    powers: frozenset[tuple[Atom, int]] = frozenset()
    exponent: frozenset[Any] = frozenset()  # a polynomial


Polynomial: TypeAlias = frozenset[tuple[Product, Fraction]]
_ONE: Polynomial = frozenset({(Product(), Fraction(1))})


class Term(NamedTuple):
    top: Polynomial
    bottom: Polynomial = _ONE


Number: TypeAlias = Term | float


def _collected(products: Iterable[tuple[Product, Fraction]]) -> Polynomial:
    sums: dict[Product, Fraction] = {}
    for product, factor in products:
        total = sums.get(product, 0) + factor
        sums[product] = total if abs(total) > abs(factor) * _ROUNDING else Fraction(0)
    if len(sums) > _MOST_PRODUCTS:
        raise Unprovable
    return frozenset(pair for pair in sums.items() if pair[1])


def _times(a: Polynomial, b: Polynomial) -> Polynomial:
    def product(p: Product, q: Product) -> Product:
        powers = Counter(dict(p.powers)) + Counter(dict(q.powers))
        return Product(frozenset(powers.items()), _collected([*p.exponent, *q.exponent]))

    if _ONE in (a, b):
        return b if a == _ONE else a
    return _collected((product(p, q), c * d) for p, c in a for q, d in b)


def _free(part: Any) -> frozenset[Hashable]:
    if isinstance(part, Atom):
        return part.free
    return frozenset().union(*map(_free, part)) if isinstance(part, tuple | frozenset) else frozenset()


def _term(atom: Atom) -> Term:
    return _of_product(Product(frozenset({(atom, 1)})))


def _of_product(product: Product, factor: Fraction = Fraction(1)) -> Term:
    return Term(frozenset({(product, factor)}))


def _polynomial(term: Term) -> Polynomial:
    return term.top if term.bottom == _ONE else unknown("quotient", term).top


def index(name: Hashable) -> Atom:
    return Atom("index", name, frozenset({name}))


def function(kind: Hashable, *parts: Any) -> Atom:
    return Atom(kind, parts, _free(parts))


def unknown(kind: Hashable, *parts: Any) -> Term:
    """Some function of numbers and indices."""
    if any(isinstance(part, float) for part in parts):
        raise Unprovable
    return _term(function(kind, *parts))


def constant(value: float | Fraction) -> Number:
    return Term(_collected([(Product(), Fraction(value))])) if math.isfinite(value) else float(value)


def atoms_of(number: Number) -> Iterator[Atom]:
    """Those that are factors of its numerator's products."""
    if isinstance(number, Term):
        yield from (atom for product, _ in number.top for atom, _ in product.powers)


def depends_on(number: Number, bound: Atom) -> bool:
    return bool(bound.free & _free(number))


def is_nan(number: Number) -> bool:
    return isinstance(number, float) and math.isnan(number)


def equal(a: Number, b: Number) -> bool:
    if isinstance(a, float) or isinstance(b, float):
        return a == b
    return a == b or subtract(a, b) == Term(frozenset())


def add(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        return sum(each for each in (a, b) if isinstance(each, float))
    if a.bottom == b.bottom:
        return _quotient(_collected([*a.top, *b.top]), a.bottom)
    return _quotient(_collected([*_times(a.top, b.bottom), *_times(b.top, a.bottom)]), _times(a.bottom, b.bottom))


def _quotient(top: Polynomial, bottom: Polynomial) -> Term:
    return Term(top, bottom if top else _ONE)


def negate(a: Number) -> Number:
    return multiply(constant(-1), a)


def subtract(a: Number, b: Number) -> Number:
    return add(a, negate(b))


def multiply(a: Number, b: Number) -> Number:
    if isinstance(a, float) or isinstance(b, float):
        return math.nan if is_nan(a) or is_nan(b) else _sign(a) * _sign(b)
    return _quotient(_times(a.top, b.top), _times(a.bottom, b.bottom))


def _sign(number: Number) -> float:
    """An unknown that scales an infinity, such as a temperature, is taken to be positive."""
    if isinstance(number, float):
        return number
    signs = {c * d > 0 for _, c in number.top for _, d in number.bottom}
    if len(signs) > 1:
        raise Unprovable
    return 0 if not signs else 1 if True in signs else -1


def divide(a: Number, b: Number) -> Number:
    if isinstance(b, float) or not b.top:
        return math.nan
    if len(b.top) == 1 and not (only := next(iter(b.top)))[0].powers:
        inverse = Product(exponent=frozenset((product, -factor) for product, factor in only[0].exponent))
        return multiply(multiply(a, Term(b.bottom)), _of_product(inverse, 1 / only[1]))
    return multiply(a, Term(b.bottom, b.top))


def exp2(a: Number) -> Number:
    if isinstance(a, float):
        return constant(0) if a < 0 else a
    return _of_product(Product(exponent=_polynomial(a)))


def log2(a: Number) -> Number:
    """The power of two that all its products have comes out of the logarithm."""
    if isinstance(a, float):
        return a if a > 0 else math.nan
    if not a.top:
        return -math.inf
    common = Term(frozenset.intersection(*(product.exponent for product, _ in a.top)))
    return add(common, unknown("log2", divide(a, exp2(common))))


def _members(number: Term) -> Iterator[Term]:
    """Terms of which it is the greatest. A positive constant factor, and what is added, go into a maximum."""
    for product, factor in _polynomial(number):
        for atom, _ in product.powers:
            if atom.kind == MAX and factor > 0 and _of_product(product) == _term(atom):
                rest = _polynomial(number) - {(product, factor)}
                for member in atom.parts:
                    yield from _members(Term(_collected([*rest, *((p, c * factor) for p, c in member.top)])))
                return
    yield Term(_polynomial(number))


def maximum(*numbers: Number) -> Number:
    """It skips NaN, as the language's does."""
    if math.inf in numbers:
        return math.inf
    members = frozenset(member for number in numbers if isinstance(number, Term) for member in _members(number))
    if len(members) < 2:
        return next(iter(members), -math.inf if -math.inf in numbers else math.nan)
    return _term(Atom(MAX, members, _free(members)))


def _over(kind: str, bound: Atom, term: Term) -> Term:
    return _term(Atom(kind, (bound, term), _free(term) - bound.free))


def max_over(bound: Atom, number: Number) -> Number:
    if isinstance(number, float):
        return number
    return maximum(*(_over(MAX_OVER, bound, member) for member in _members(number)))


def sum_over(bound: Atom, number: Number) -> Number:
    """Each factor that does not depend on the index comes out of the sum."""
    if isinstance(number, float):
        return number
    if bound.free & _free(number.bottom):
        return _over(SUM_OVER, bound, number)
    total: Number = constant(0)
    for product, factor in number.top:
        inside = Product(*(frozenset(pair for pair in part if bound.free & _free(pair)) for part in product))
        outside = Product(product.powers - inside.powers, product.exponent - inside.exponent)
        total = add(total, multiply(_of_product(outside, factor), _over(SUM_OVER, bound, _of_product(inside))))
    return multiply(total, Term(_ONE, number.bottom))


def is_bounded_above(number: Number) -> bool:
    """Whether it is at most a constant, as `x - max(x, y)` is. Unknown factors are taken to be positive."""
    if isinstance(number, float):
        return number < 0
    if all(product == Product() for product, _ in _polynomial(number)):
        return True

    def with_members(product: Product, factor: Fraction, atom: Atom) -> Iterator[bool]:
        others = _of_product(product._replace(powers=product.powers - {(atom, 1)}), factor)
        members = atom.parts if atom.kind == MAX else atom.parts[1:]
        return (is_bounded_above(add(number, multiply(others, subtract(each, _term(atom))))) for each in members)

    found = [(p, c, atom) for p, c in _polynomial(number) for atom, power in p.powers if power == 1]
    if added := next((each for each in found if each[1] > 0 and each[2].kind == MAX), None):
        return all(with_members(*added))
    return any(any(with_members(*each)) for each in found if each[1] < 0 and each[2].kind in (MAX, MAX_OVER))


def total(numbers: Iterable[Number]) -> Number:
    return reduce(add, numbers, constant(0))
