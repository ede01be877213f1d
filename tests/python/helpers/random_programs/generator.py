"""Turns a seed into a program, and the changes that are made to its world between calls."""

import dataclasses
import random
import re

from .grammar import BLOCKS, CHANGES, COMPOUNDS, LEAVES, STATEMENTS

VARIABLES = "x, y, n, m, s, p, q, xs, ys, d, e"
GLOBALS = "global level, maybe, flag, weight"
IMPORTS = "import copy, itertools, math, operator, warnings"


@dataclasses.dataclass(frozen=True)
class Program:
    lines: tuple[str, ...]
    changes: tuple[str, ...]  # One runs before each call.

    def __str__(self):
        return "\n".join([*self.lines, *(f"# call after: {change}" for change in self.changes)])


def indented(lines):
    return ["    " + line for line in lines]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.function_count = 0

    def piece(self, kind, depth):
        if kind in COMPOUNDS and self.random.random() < (0.6, 0.3, 0.15, 0)[depth]:
            return self.fill(self.random.choice(COMPOUNDS[kind]), depth + 1)
        return self.random.choice(LEAVES[kind])

    def fill(self, template, depth=0):
        if template.startswith("match"):
            # Alternative patterns must bind the same name.
            template = template.replace("<J>", self.piece("J", 0))
        if template.startswith(("f'", "logger.debug(f'", "warnings.warn(f'")):
            # The quotes of the pieces must differ from those around them.
            return re.sub("<([A-Z])>", lambda match: self.piece(match[1], 3).replace("'", '"'), template)
        return re.sub("<([A-Z])>", lambda match: self.piece(match[1], depth), template)

    def block(self, depth, extras):
        """`extras` are the statements that are legal only here, such as `break`."""
        count = self.random.randint(1, 2 if depth else 4)
        return [line for _ in range(count) for line in self.statement(depth, extras)]

    def statement(self, depth, extras):
        roll = self.random.random()
        if depth < 3 and roll < 0.3 - 0.07 * depth:
            return self.compound(depth, extras)
        if depth < 2 and roll > 0.92:
            return self.function(depth)
        choices = extras if extras and self.random.random() < 0.25 else STATEMENTS
        return self.fill(self.random.choice(choices)).split("\n")

    def compound(self, depth, extras):
        headers = self.fill(self.random.choice(BLOCKS)).split("\n")
        lines = []
        for header, following in zip(headers, [*headers[1:], ""], strict=True):
            lines.append(header)
            margin = header[: len(header) - len(header.lstrip())]
            if header.endswith(":") and not following.startswith(margin + " "):
                jumps = ["if <B>:\n    break", "if <B>:\n    continue"] if header.startswith("for") else []
                lines += [margin + line for line in indented(self.block(depth + 1, extras + jumps))]
        return lines

    def function(self, depth):
        """A closure, a function, a generator or a class, and a use of it."""
        self.function_count += 1
        name = f"inner{self.function_count}"
        kind = self.random.choice(["closure", "function", "generator", "generator", "class"])
        yields = ["yield <I>", "yield from <C>", "<J> = (yield <I>) or 1"] if kind == "generator" else []
        body = [GLOBALS, *([] if kind == "function" else [f"nonlocal {VARIABLES}"])]
        body += self.block(depth + 1, yields)
        if kind == "function":
            return [f"def {name}({VARIABLES}):", *indented(body), f"events.append({name}({VARIABLES}))"]
        if kind == "closure":
            decorator = ["@brushless.disable"] if self.random.random() < 0.2 else []
            return [*decorator, f"def {name}():", *indented(body), f"events.append({name}())"]
        if kind == "class":
            method = ["def scaled(self, number):", *indented(body)]
            return [f"class {name}(Box):", *indented(method), f"events.append({name}(1).scaled(2))"]
        lines = [f"def {name}():", *indented([*body, self.fill("yield <I>")])]
        if self.random.random() < 0.5:
            return [*lines, f"for m in {name}():", *indented(self.block(depth + 1, []))]
        ending = self.random.choice(["close()", "send(2)", "throw(Problem(1))"])
        steps = [f"events.append(next({name}_run, None))", *self.statement(depth + 1, []), f"{name}_run.{ending}"]
        handlers = ["except (StopIteration, Problem):", "    pass", "finally:", f"    {name}_run.close()"]
        return [*lines, f"{name}_run = {name}()", "try:", *indented(steps), *handlers]

    def changes(self, text):
        """Some programs carry their state from call to call. The rest start afresh, so their guards pass more."""
        relevant = []
        for row in CHANGES:
            words, change = row.split(": ", 1)
            if re.search(rf"\b({words})\b", text) and (words != "main" or self.random.random() < 0.5):
                relevant.append(change)
        starts_afresh = self.random.random() < 0.7
        first = self.random.sample(relevant, min(len(relevant), self.random.randint(0, 1)))
        changes = []
        for call in range(12):
            made = [self.random.choice(relevant)] if relevant and call > 1 and self.random.random() < 0.7 else []
            changes.append("; ".join((["populate()", *first] if starts_afresh or call == 0 else []) + made) or "pass")
        return changes


def generate(seed):
    writer = Writer(seed)
    body = writer.block(0, []) + writer.statement(0, [])
    # One kernel that most programs share, so that they count as tensor work and little has to be compiled.
    body.append(writer.fill("return x * 2, <A>, <J>"))
    changes = writer.changes("\n".join(["main", *(line for line in body if VARIABLES not in line)]))
    return Program((IMPORTS, f"def main({VARIABLES}):", *indented([GLOBALS, *body])), tuple(changes))
