"""Reads the shipped code of a Rust crate as a tree of modules, each a list of tokens.

Comments and items under `#[cfg(test)]` are left out. Macros are not expanded, and a `use` inside a function counts for
its whole module.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|[bc]?r(\#*)".*?"\1|[bc]?"(?:\\.|[^"\\])*"|b?'(?:\\.[^']*|[^'\\])'|'\w+|\w+|::|->|=>|\S""",
    re.DOTALL,
)
CLOSERS = {"(": ")", "[": "]", "{": "}"}
DEFINERS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}


class Token(str):
    """A word, a literal or a sign, with the `file:line` where it stands."""

    place = ""


def tokenize(file):
    text, tokens, line, last = file.read_text(), [], 1, 0
    name = file.relative_to(REPOSITORY) if file.is_relative_to(REPOSITORY) else file
    for match in TOKEN.finditer(text):
        line += text.count("\n", last, match.start())
        last = match.start()
        if not match[0].startswith(("//", "/*")):
            tokens.append(Token(match[0]))
            tokens[-1].place = f"{name}:{line}"
    return tokens


def after(tokens, at):
    """The index after the token at `at`, or after the whole group if it opens one."""
    closer = CLOSERS.get(tokens[at])
    at += 1
    if closer is None:
        return at
    while tokens[at] != closer:
        at = after(tokens, at)
    return at + 1


def after_item(tokens, at):
    """The index after the item, field or statement that starts at `at`."""
    has_keyword = False
    while at < len(tokens) and tokens[at] not in CLOSERS.values():
        token, at = tokens[at], after(tokens, at)
        has_keyword |= token in DEFINERS | {"impl"}
        if token in (";", "{") or (token == "," and not has_keyword):
            break
    return at


def use_tree(tokens, at, prefix, found):
    """Adds each (name, path) of a `use` to `found`, and returns the index after it. A glob's name is `*`."""
    path = list(prefix)
    while tokens[at] not in (";", ",", "}", "as", "{"):
        if tokens[at] != "::":
            path.append(tokens[at])
        at += 1
    if tokens[at] == "{":
        while tokens[at] != "}":
            at = use_tree(tokens, at + 1, path, found)
        return at + 1
    if len(path) > len(prefix):
        last = path[-1]
        if last in ("self", "*"):
            path.pop()
        name = tokens[at + 1] if tokens[at] == "as" else last if last == "*" else path[-1]
        found.append((name, path))
    return at + 2 if tokens[at] == "as" else at


class Module:
    def __init__(self, path, parent, tokens, file, folder):
        self.path = path
        self.parent = parent
        self.children = {}
        # The paths that each imported name stands for.
        self.imports = defaultdict(list)
        # The index in `code` of the keyword that defines each top-level name.
        self.definitions = {}
        # All but `use` and `mod` items.
        self.code = []
        self._read(tokens, file, folder)

    def _read(self, tokens, file, folder):
        at, depth, named_file = 0, 0, None
        while at < len(tokens):
            token = tokens[at]
            if tokens[at : at + 7] == ["#", "[", "cfg", "(", "test", ")", "]"]:
                at = after_item(tokens, at + 7)
            elif tokens[at : at + 4] == ["#", "[", "path", "="]:
                named_file = (file.parent / tokens[at + 4].strip('"')).resolve()
                at += 6
            elif token == "use" and tokens[at + 1] != "<":
                found = []
                at = use_tree(tokens, at + 1, [], found)
                for name, path in found:
                    self.imports[name].append(path)
            elif token == "mod" and tokens[at + 2] in (";", "{"):
                name, end = str(tokens[at + 1]), after(tokens, at + 2)
                if tokens[at + 2] == "{":
                    child = Module((*self.path, name), self, tokens[at + 3 : end - 1], file, folder / name)
                else:
                    flat = folder / f"{name}.rs"
                    source = named_file or (flat if flat.exists() else folder / name / "mod.rs")
                    below = source.parent if named_file else folder / name
                    child = Module((*self.path, name), self, tokenize(source), source, below)
                self.children[name] = child
                at, named_file = end, None
            else:
                depth += (token in CLOSERS) - (token in CLOSERS.values())
                if depth == 0 and token in DEFINERS:
                    self.definitions[tokens[at + 1]] = len(self.code)
                self.code.append(token)
                at += 1

    def walk(self):
        yield self
        for child in self.children.values():
            yield from child.walk()

    def resolve(self, path, seen=frozenset()):
        """Follows a path through imports. Yields (module, None) for each module that it passes or names, and
        (module, name) for the item where it ends. A path into another crate yields nothing."""
        if (self, tuple(path)) in seen:
            return
        seen |= {(self, tuple(path))}
        if not path:
            yield self, None
            return
        first, rest = path[0], path[1:]
        root = self
        while root.parent:
            root = root.parent
        module = {"crate": root, "super": self.parent, "self": self, **self.children}.get(first)
        if module:
            yield module, None
            yield from module.resolve(rest, seen)
            # A function may have the name of a module.
            if rest:
                return
        if first in self.definitions:
            yield self, first
        elif first in self.imports:
            for imported in self.imports[first]:
                if imported[0] != first:
                    yield from self.resolve(imported + rest, seen)
        elif not module:
            for glob in self.imports.get("*", []):
                if glob[0] in ("crate", "super", "self", *self.children):
                    steps = list(self.resolve(glob + path, seen))
                    if any(name for _, name in steps):
                        yield from steps


def crates(folders):
    """The root module of each crate in `folders`, or of every crate of the repository."""
    if not folders:
        folders = [REPOSITORY, *sorted(manifest.parent for manifest in REPOSITORY.glob("*/Cargo.toml"))]
    for folder in (Path(folder).resolve() for folder in folders):
        source = folder if folder.name == "src" else folder / "src"
        roots = [file for file in (source / "lib.rs", source / "main.rs") if file.exists()]
        if not roots:
            sys.exit(f"{folder} is not a crate's folder")
        name = "stockade" if source.parent == REPOSITORY else source.parent.name
        for root in roots:
            yield Module((name,), None, tokenize(root), root, source)
