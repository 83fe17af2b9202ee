"""Write conditions of the algebra as an SMT-LIB script. What z3 reads is what is exported."""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce

from egs_theory._engine.formulas.expressions import Expr, walk
from egs_theory._engine.proving.algebra import Algebra
from egs_theory._engine.proving.polynomials import Monomial, Polynomial, Rational, modulus
from egs_theory._engine.proving.ranges import NEGATIVE, NIL

_RELATIONS = {NEGATIVE: "<", NIL: "=", NEGATIVE | NIL: "<="}
_HIGHEST_DEGREE = 24
_EXACT_KINDS = {"variable", "group", "block", "choice", "indicator", "floor", "nth"}


class Contents:
    """The atoms that some conditions mention, however deeply, and the exponents of each."""

    def __init__(self, algebra: Algebra, conditions: Iterable[Expr] = ()) -> None:
        self.algebra = algebra
        self.exponents: dict[int, set[Rational]] = {}
        self.conditions: dict[Expr, None] = {}
        self.include(*conditions)

    def include(self, *parts: object) -> None:
        waiting = list(parts)
        while waiting:
            part = waiting.pop()
            if isinstance(part, Polynomial):
                for index, exponent in (item for monomial in part.terms for item in monomial):
                    if index not in self.exponents:
                        waiting.extend(self.algebra.atoms[index].parts)
                    self.exponents.setdefault(index, set()).add(exponent)
            elif isinstance(part, Expr) and part.kind == "logical":
                for inner in list(walk([part], self.conditions)):
                    self.conditions[inner] = None
                    if inner.op == "sign":
                        waiting.append(inner.payload[0])

    def of_kind(self, *kinds: str) -> list[int]:
        return [i for i in sorted(self.exponents) if self.algebra.atoms[i].kind in kinds]

    def step(self, index: int) -> Fraction:
        """The power of an atom of which all its other powers are whole powers."""
        exponents = self.exponents[index]
        denominator = math.lcm(*(exponent.denominator for exponent in exponents))
        scalable = self.algebra.atoms[index].kind == "exp"
        numerator = math.gcd(*(exponent.numerator for exponent in exponents)) if scalable else 1
        return Fraction(numerator, denominator)


class Script:
    """A query about whether ``conditions`` can hold together.

    Attributes:
        inputs: The variable behind each name in a model.
        exact: A model shows that they can. Otherwise some atom is known only through lemmas.
    """

    def __init__(
        self, algebra: Algebra, conditions: list[Expr], choices: dict[Expr, range]
    ) -> None:
        self.algebra, self.choices = algebra, choices
        self.contents = Contents(algebra, conditions)
        self.inputs: dict[str, Expr] = {}
        self.exact, self.linear, self.whole = True, True, False
        self._powers: dict[tuple[int, Rational], list[str]] = {}
        self._lines: list[str] = []
        self._names: dict[object, str] = {}
        for index in sorted(self.contents.exponents):  # An atom's parts are older than it is.
            self._atom(index)
        for condition in conditions:
            self._assert(self._condition(condition))
        logic = f"QF_{'L' if self.linear else 'N'}{'I' * self.whole}RA"
        self.text = "\n".join([f"(set-logic {logic})", *self._lines, "(check-sat)", ""])

    def _assert(self, text: str) -> None:
        self._lines.append(f"(assert {text})")

    def _declare(self, key: object, stem: str, sort: str = "Real", remark: str = "") -> str:
        name = self._names[key] = f"{stem}_{len(self._names)}"
        self._lines.append(f"(declare-const {name} {sort}){' ; ' * bool(remark)}{remark}")
        self.whole |= sort == "Int"
        return name

    def _define(self, key: object, sort: str, body: str) -> str:
        name = self._names[key] = f"t_{len(self._names)}"
        self._lines.append(f"(define-fun {name} () {sort} {body})")
        return name

    def _input(self, variable: Expr, sort: str) -> str:
        label = variable.payload.name + "".join(f"[{place}]" for place in variable.payload.index)
        name = self._declare(variable, "x", sort, ascii(label)[1:-1])
        self.inputs[name] = variable
        return name

    def _condition(self, root: Expr) -> str:
        for part in list(walk([root], self._names)):  # type: ignore[arg-type]
            operands = " ".join(self._names[operand] for operand in part.operands)
            if part.op == "truth":
                self._names[part] = str(part.payload).lower()
            elif part.op == "variable":
                self._input(part, "Bool")
            elif part.op == "all":
                self.exact = False
                self._declare(part, "all", "Bool", "a condition holds at every index")
            elif part.op == "sign":
                value, signs, _ = part.payload
                self._define(part, "Bool", f"({_RELATIONS[signs]} {self._polynomial(value)} 0.0)")
            elif part.op == "not":
                self._names[part] = f"(not {operands})"
            else:
                self._define(part, "Bool", f"(and {operands})")
        return self._names[root]

    def _polynomial(self, value: Polynomial) -> str:
        # Equal conditions are one object, whose terms may be in the order of an earlier claim.
        terms = [self._term(*term) for term in sorted(value.terms.items())]
        return _joined("+", terms, "0.0")

    def _term(self, monomial: Monomial, factor: Rational) -> str:
        atoms = self.algebra.atoms
        masks = [atoms[index].parts[0] for index, _ in monomial if atoms[index].kind == "indicator"]
        factors = [
            name
            for index, exponent in monomial
            if atoms[index].kind != "indicator"
            for name in self._power(index, exponent)
        ]
        self.linear &= len(factors) <= 1
        product = _joined("*", [_number(factor)] * (factor != 1) + factors, "1.0")
        return reduce(
            lambda term, mask: f"(ite {self._condition(mask)} {term} 0.0)", masks, product
        )

    def _power(self, index: int, exponent: Rational) -> list[str]:
        """The factors of a power, all of them the same name."""
        if (index, exponent) not in self._powers:
            self._powers[index, exponent] = self._new_power(index, exponent)
        return self._powers[index, exponent]

    def _new_power(self, index: int, exponent: Rational) -> list[str]:
        step = self.contents.step(index)
        is_exp = self.algebra.atoms[index].kind == "exp"
        degrees = [modulus(other / step) for other in self.contents.exponents[index]]
        if max(*degrees, 1 if is_exp else step.denominator) > _HIGHEST_DEGREE:
            if exponent.denominator > 1 or is_exp or modulus(exponent) > _HIGHEST_DEGREE:
                return [self._unknown_power(index, exponent)]
            step = Fraction(1)
        base = self._names[index]
        if exponent.denominator == 1 and self.algebra.atom_signs(index) & NEGATIVE and not is_exp:
            step = Fraction(1)  # A negative number is not a power of its root.
        if step != 1 and not is_exp:
            base = self._root(index, step.denominator)
        if exponent < 0:
            base = self._inverse(base)
        return [base] * int(abs(exponent / step))

    def _unknown_power(self, index: int, exponent: Rational) -> str:
        if (index, exponent) not in self._names:
            self.exact = False
            name = self._declare((index, exponent), "power")
            self._assert(f"(=> (> {self._names[index]} 0.0) (> {name} 0.0))")
        return self._names[index, exponent]

    def _root(self, index: int, degree: int) -> str:
        if ("root", index) not in self._names:
            self.linear = False
            base, root = self._names[index], self._declare(("root", index), "root")
            self._assert(f"(>= {root} 0.0)")
            self._assert(f"(or (< {base} 0.0) (= (* {' '.join([root] * degree)}) {base}))")
        return self._names["root", index]

    def _inverse(self, base: str) -> str:
        if ("inverse", base) not in self._names:
            self.linear = False
            inverse = self._declare(("inverse", base), "inverse")
            self._assert(f"(or (= {base} 0.0) (= (* {base} {inverse}) 1.0))")
        return self._names["inverse", base]

    def _atom(self, index: int) -> None:
        kind, parts = self.algebra.atoms[index].kind, self.algebra.atoms[index].parts
        self.exact &= kind in _EXACT_KINDS
        if kind == "variable":
            self._names[index] = self._variable(parts[0])
        elif kind in ("group", "block"):
            self._define(index, "Real", self._polynomial(parts[0]))
        elif kind == "choice":
            branches = " ".join(map(self._polynomial, parts[1:]))
            self._define(index, "Real", f"(ite {self._condition(parts[0])} {branches})")
        elif kind == "floor":
            value = self._polynomial(parts[0])
            name = self._names[index] = f"(to_real {self._declare(index, kind, 'Int')})"
            self._assert(f"(and (<= {name} {value}) (< {value} (+ {name} 1.0)))")
            if all(map(self._is_whole, (item for term in parts[0].terms for item in term))):
                # The solver may search for ever if it must find this out for itself.
                step = Fraction(1, math.lcm(*(f.denominator for f in parts[0].terms.values())))
                self._assert(f"(<= {value} (+ {name} {_number(1 - step)}))")
        elif kind == "nth":
            self._order_statistic(index, parts[0], [self._polynomial(part) for part in parts[1:]])
        elif kind != "indicator":
            name = self._declare(index, kind)
            if kind == "exp":
                self._assert(f"(> {name} 0.0)")

    def _is_whole(self, power: tuple[int, Rational]) -> bool:
        atom, exponent = self.algebra.atoms[power[0]], power[1]
        is_whole = atom.kind == "floor" or (
            atom.kind == "variable" and atom.parts[0].kind == "whole"
        )
        return is_whole and exponent > 0 and exponent.denominator == 1

    def _variable(self, variable: Expr) -> str:
        if variable.kind == "real" or variable.payload.role in ("size", "position"):
            return self._input(variable, "Real")
        if variable not in self.choices:
            return f"(to_real {self._input(variable, 'Int')})"
        # A short list of values suits the nonlinear solver, which knows no integers.
        name = self._input(variable, "Real")
        options = [f"(= {name} {_number(value)})" for value in self.choices[variable]]
        self._assert(_joined("or", options, "false"))
        return name

    def _order_statistic(self, index: int, place: int, row: list[str]) -> None:
        name = self._declare(index, "nth", remark=f"place {place} of a sorted row")
        self._assert(_joined("or", [f"(= {name} {value})" for value in row], "false"))
        below, reached = (
            _joined("+", [f"(ite ({relation} {value} {name}) 1.0 0.0)" for value in row], "0.0")
            for relation in ("<", "<=")
        )
        self._assert(f"(and (<= {below} {place}.0) (> {reached} {place}.0))")


def _joined(operator: str, operands: list[str], empty: str) -> str:
    return f"({operator} {' '.join(operands)})" if len(operands) > 1 else [*operands, empty][0]


def _number(value: Rational) -> str:
    size = f"{abs(value.numerator)}.0"
    size = size if value.denominator == 1 else f"(/ {size} {value.denominator}.0)"
    return f"(- {size})" if value < 0 else size
