"""What a study's plug-ins are made of: their own files, and the libraries that they import.

Both are found by reading the source. None of it is run.
"""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from parcelrun import limits
from parcelrun.errors import BadInput
from parcelrun.evidence.integrity import files_under
from parcelrun.evidence.plan import PlannedCondition
from parcelrun.manifest.study import Condition
from parcelrun.plugins.load import is_reserved

Conditions = Iterable[Condition | PlannedCondition]
# The modules that do the work of each built-in adapter.
ADAPTED = {
    "mem0": ("mem0", "qdrant_client"),
    "langmem": ("langmem", "langchain_core", "langchain_openai", "langgraph", "trustcall"),
}
DATA = (".txt", ".md", ".json", ".yaml", ".yml", ".toml", ".csv", ".j2")
PRIVATE_NAME = re.compile(r"secret|credential|password|(\b|_)(keys?|token|env|local)(\b|_)", re.I)
API_KEY = re.compile(rb"\b(sk-[\w-]{20,}|AIza[\w-]{30,}|hf_[A-Za-z0-9]{30,})")


def plugin_names(conditions: Conditions) -> list[str]:
    """Each `module:Class` that the conditions name, and each policy that runs on a library."""
    names = set()
    for condition in conditions:
        names |= {condition.memory, condition.model.provider}
    return sorted(name for name in names if ":" in name or name in ADAPTED)


def plugin_files(root: Path, conditions: Conditions) -> set[Path]:
    """The plug-ins' files in the study's folder, which are frozen and exported with it.

    They are the modules that the plug-ins import, all modules of such a package, and the data
    files in it that its code names. Raises BadInput if one cannot be published.
    """
    return _survey(root, plugin_names(conditions)).files


def files_of_plugin(root: Path, name: str) -> set[Path]:
    """The same files for one `module:Class`."""
    return _survey(root, [name]).files


def plugin_libraries(root: Path, conditions: Conditions) -> list[str]:
    """The name and version of each installed library that is a plug-in or is imported by one."""
    imported = _survey(root, plugin_names(conditions)).foreign
    providers = metadata.packages_distributions() if imported else {}
    libraries = set()
    for module in imported:
        libraries.update(providers.get(module, []))
    return [f"{name} {metadata.version(name)}" for name in sorted(libraries)]


@dataclass
class _Survey:
    """Follows imports through a study's folder."""

    root: Path
    files: set[Path] = field(default_factory=set)
    foreign: set[str] = field(default_factory=set)  # top-level modules that it does not hold
    texts: set[str] = field(default_factory=set)  # the string constants of the code

    def follow(self, module: str) -> None:
        """Take in a module, the packages above it, and all that they import."""
        parts = module.split(".")
        if is_reserved(parts[0]) or not all(part.isidentifier() for part in parts):
            return
        if not (self.root / f"{parts[0]}.py").is_file():
            self.foreign.add(parts[0])
        path = self.root
        for part in parts:
            path /= part
            if (path / "__init__.py").is_file():
                for source in files_under(path):
                    self._read_source(source)
                return
            self._read_source(path.with_suffix(".py"))

    def add_named_data(self) -> None:
        """Take in the data files that lie among the code in a subfolder, and that it names."""
        names = {text.rpartition("/")[2] for text in self.texts}
        for folder in {path.parent for path in self.files} - {self.root}:
            for path in files_under(folder):
                is_data = path.suffix in DATA and not PRIVATE_NAME.search(path.name)
                if is_data and path.name in names:
                    self._read(path)

    def _read_source(self, path: Path) -> None:
        parts = path.relative_to(self.root).parts
        importable = path.stem.isidentifier() and all(part.isidentifier() for part in parts[:-1])
        if path.suffix != ".py" or not importable or path in self.files or not path.is_file():
            return
        source = self._read(path)
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            return  # if it is ever imported, Python says what is wrong
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                self.texts.add(node.value)
            for module in _imported_by(node, package=parts[:-1]):
                self.follow(module)

    def _read(self, path: Path) -> bytes:
        if path.resolve() != self.root.resolve() / path.relative_to(self.root):
            raise BadInput(f"{path} is a link, which cannot be frozen. Copy the file there.")
        data = limits.read_limited(path, limits.WHOLE_FILE_BYTES, "plug-in file")
        if API_KEY.search(data):
            raise BadInput(
                f"{path} seems to hold an API key, and a plug-in's files are published with the "
                "study. Read the key from an environment variable."
            )
        self.files.add(path)
        return data


def _survey(root: Path, names: list[str]) -> _Survey:
    survey = _Survey(root)
    for name in names:
        if name in ADAPTED:
            survey.foreign.update(ADAPTED[name])
        else:
            survey.follow(name.partition(":")[0])
    survey.add_named_data()
    return survey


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
