"""What a study's plug-ins are made of: their own files, and the libraries that they import.

Both are found by reading the source. None of it is run.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from parcelrun import limits
from parcelrun.budget import CAP
from parcelrun.errors import BadInput
from parcelrun.evidence.bundle import KeyTest
from parcelrun.evidence.integrity import files_under
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.evidence.study import BUNDLE, MANIFEST, OWN_FOLDERS, PROMPT, frozen_code
from parcelrun.manifest.model import ModelSettings
from parcelrun.manifest.study import Condition
from parcelrun.memory.registry import memory_traits
from parcelrun.plugins.load import is_reserved

Conditions = Iterable[Condition | PlannedCondition]
DATA = (".txt", ".md", ".json", ".yaml", ".yml", ".toml", ".csv", ".j2")
WORD = "command:"  # before a word that may name a file, among the names of plug-ins
PRIVATE_NAME = re.compile(r"secret|credential|password|(\b|_)(keys?|token|env|local)(\b|_)", re.I)


def plugin_names(conditions: Conditions, game: str) -> list[str]:
    """Each `module:Class` of a study, each memory on a library, and each word of a command."""
    names = {game}
    for condition in conditions:
        names |= {condition.memory, *names_of_model(condition.model)}
    return sorted(name for name in names if ":" in name or memory_traits(name).libraries)


def names_of_model(model: ModelSettings) -> list[str]:
    """What names a model's code: its provider, or each word of an outside agent's command."""
    if model.is_outside:
        return [WORD + word for word in model.outside.command]
    return [model.provider]


def plugin_files(root: Path, conditions: Conditions, game: str) -> set[Path]:
    """The plug-ins' files in the study's folder, which are frozen and exported with it.

    They are the modules that the plug-ins import, all modules of such a package, and the data
    files among them that the code names. Raises BadInput if a file cannot be published.
    """
    files = ImportScan(root, plugin_names(conditions, game)).files
    KeyTest().require_none(root, files)
    return files


def files_of_plugin(root: Path, name: str) -> set[Path]:
    """The files of one `module:Class` as a study froze them, at the places where it had them."""
    folder = frozen_code(root)
    scan = ImportScan(folder, [name], top_data=folder != root)  # a study with no copy froze none
    return {root / path.relative_to(folder) for path in scan.files}


class ImportScan:
    """Follows the imports of some plug-ins through a study's folder."""

    def __init__(self, root: Path, names: list[str], top_data: bool = True) -> None:
        self.root = root
        self.files: set[Path] = set()
        self._foreign: set[str] = set()  # top-level modules that the folder does not hold
        self._texts: set[str] = set()  # the string constants of the code
        for name in names:
            self._foreign.update(memory_traits(name).libraries)
            if name.startswith(WORD):
                self._add_argument(Path(name.removeprefix(WORD)))
            elif ":" in name:
                self._follow(name.partition(":")[0])
        self._add_named_data(top_data)

    def libraries(self) -> list[str]:
        """The name and version of each installed library that is a plug-in or that one imports."""
        providers = metadata.packages_distributions() if self._foreign else {}
        libraries = set()
        for module in self._foreign:
            libraries.update(providers.get(module, []))
        return [f"{name} {metadata.version(name)}" for name in sorted(libraries)]

    def _follow(self, module: str) -> None:
        """Take in a module, the packages above it, and all that they import."""
        parts = module.split(".")
        if is_reserved(parts[0]) or not all(part.isidentifier() for part in parts):
            return
        if not (self.root / f"{parts[0]}.py").is_file():
            self._foreign.add(parts[0])
        path = self.root
        for part in parts:
            path /= part
            if (path / "__init__.py").is_file():
                for source in files_under(path):
                    self._read_source(source)
                return
            self._read_source(path.with_suffix(".py"))

    def _add_argument(self, name: Path) -> None:
        """Take in the study's file that a word of a command names, if there is one."""
        path = self.root / name
        if name.is_absolute() or ".." in name.parts or not os.path.isfile(path):  # noqa: PTH113
            return  # unlike Path, `os.path` takes a word of any length
        self._read_source(path, is_script=True)
        self._read(path)

    def _add_named_data(self, top_data: bool) -> None:
        """Take in the data files that the code names, beside it or in a folder that it names."""
        names = {text.rpartition("/")[2] for text in self._texts}
        places = {path.parent for path in self.files} - {self.root}
        if top_data and self.files:
            tops = {text.lstrip("./").partition("/")[0] for text in self._texts}
            tops -= {MANIFEST, BUNDLE, CAP, *OWN_FOLDERS}
            places.update(path for path in self.root.iterdir() if path.name in tops)
        for place in places:
            for path in [place] if place.is_file() else files_under(place):
                is_data = path.suffix in DATA and not PRIVATE_NAME.search(path.name)
                if is_data and path.name in names and path != self.root / PROMPT:
                    self._read(path)

    def _read_source(self, path: Path, is_script: bool = False) -> None:
        parts = path.relative_to(self.root).parts
        importable = path.stem.isidentifier() and all(part.isidentifier() for part in parts[:-1])
        is_code = path.suffix == ".py" and (importable or is_script)
        if not is_code or path in self.files or not path.is_file():
            return
        source = self._read(path)
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return  # if it is ever imported, Python says what is wrong
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self._texts.add(node.value)
            for module in _imported_by(node, package=parts[:-1]):
                self._follow(module)

    def _read(self, path: Path) -> bytes:
        if path.resolve() != self.root.resolve() / path.relative_to(self.root):
            raise BadInput(f"{path} is a link, which cannot be frozen. Copy the file there.")
        data = limits.read_limited(path, limits.WHOLE_FILE_BYTES, "plug-in file")
        self.files.add(path)
        return data


def _imported_by(node: ast.AST, package: tuple[str, ...]) -> Iterator[str]:
    """The modules that a piece of code in this package may import."""
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            parts = list(package[: len(package) + 1 - level]) if level else []
            if module:
                parts.append(module)
            yield from (".".join([*parts, alias.name.replace("*", "__all__")]) for alias in names)
        case ast.Call(func=function, args=[ast.Constant(value=str() as name), *_]):
            if ast.unparse(function).endswith(("import_module", "__import__")):
                yield name
