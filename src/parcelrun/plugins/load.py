"""Loads a user's class from `module:Class`, and keeps it from spending off the record.

`offline` stops Python's sockets and other programs. It guards against mistakes and is no sandbox:
a library that opens sockets in native code gets past it.
"""

import importlib
import pkgutil
import re
import sys
import sysconfig
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from parcelrun.errors import BadInput, CheckFailed, ParcelrunError
from parcelrun.manifest.load import validate
from parcelrun.manifest.model import Services

if TYPE_CHECKING:
    from openai import OpenAI

INSTALLED = {"site-packages", "dist-packages"}
OUR_CODE = str(Path(__file__).parents[1])
SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")
PROGRAMS = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn")
NUMERIC = re.compile(r"[\d.]+|.*:.*")  # a host, as an IPv4 or IPv6 address
Address = tuple[str, int]


class ReachedOut(CheckFailed):
    """A plug-in tried to reach a server, or to start a program, and was stopped."""

    def __init__(self, attempt: str) -> None:
        super().__init__(f"A plug-in tried to {attempt}, and was stopped.")
        self.attempt = attempt


class ProgramRefused(ReachedOut, PermissionError):
    """Libraries start programs to learn about the machine, and cope with such an error."""


@dataclass(eq=False)
class _Guard:
    """The connections that were stopped in one `offline` block."""

    attempts: list[str] = field(default_factory=list)


class _Cut(BaseException):
    """Ends a client's call. It is no Exception, so that the client does not wait and retry."""


_open_guards: list[_Guard] = []
# Each guarded thread. One that a plug-in starts stays here, since a pool outlives its block.
_guard_of: WeakKeyDictionary[threading.Thread, _Guard] = WeakKeyDictionary()
_reachable: list[Address] = []  # the metering endpoints that are open, and a memory's services


def address_of(url: str) -> Address:
    """The host and the port that a URL leads to."""
    parts = urlsplit(url)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


@contextmanager
def reachable(servers: Sequence[Address]) -> Iterator[None]:
    """Let guarded threads connect to these servers."""
    _reachable.extend(servers)
    try:
        yield
    finally:
        for server in servers:
            _reachable.remove(server)


@contextmanager
def online() -> Iterator[None]:
    """Lift this thread's guard, for code of ours that a plug-in has called."""
    thread = threading.current_thread()
    guard = _guard_of.pop(thread, None)
    try:
        yield
    finally:
        if guard:
            _guard_of[thread] = guard


@contextmanager
def offline() -> Iterator[None]:
    """Cut off this thread and those that it starts. Raises ReachedOut if they tried to connect."""
    _install()
    thread = threading.current_thread()
    outer = _guard_of.get(thread)
    guard = _Guard()
    _guard_of[thread] = guard
    _open_guards.append(guard)
    try:
        yield
    except (Exception, _Cut, BaseExceptionGroup):
        if not guard.attempts:
            raise
    finally:
        _open_guards.remove(guard)
        del _guard_of[thread]
        if outer:
            _guard_of[thread] = outer
    if guard.attempts:
        raise ReachedOut(guard.attempts[0])


@cache
def _install() -> None:
    """Watch sockets and programs, and pass a thread's guard on to the threads that it starts."""
    sys.addaudithook(_audit)
    start = threading.Thread.start

    def start_guarded(self: threading.Thread) -> None:
        if guard := _guard_of.get(threading.current_thread()):
            _guard_of[self] = guard
        start(self)

    threading.Thread.start = start_guarded  # type: ignore[method-assign]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    """Python calls this before each socket operation and new program, among much else."""
    if not _open_guards or not event.startswith(("socket.", *PROGRAMS)):
        return
    guard = _guard_of.get(threading.current_thread())
    if guard is None:
        return
    if guard not in _open_guards:
        guard = _open_guards[-1]
    if event in PROGRAMS:
        raise ProgramRefused("start another program")
    server = _server(event, arguments)
    if server and not _may_reach(server):
        guard.attempts.append(f"connect to {server}")
        raise _Cut


def _may_reach(server: str) -> bool:
    """A host's name may stand for other numbers at each look-up, so it opens its port at any."""
    host, _, port = server.rpartition(":")
    for own_host, own_port in _reachable:
        is_resolved = NUMERIC.fullmatch(host) and not NUMERIC.fullmatch(own_host)
        if port == str(own_port) and (host == own_host or is_resolved):
            return True
    return False


def _server(event: str, arguments: tuple[Any, ...]) -> str | None:
    """The address that a socket operation would reach, if any."""
    if event == "socket.getaddrinfo":
        address = arguments[:2]
    elif event in SENDS:
        address = arguments[1]
    else:
        return None
    if not isinstance(address, tuple):
        return "a local socket"
    host, port, *_ = address
    name = host.decode() if isinstance(host, bytes) else host
    return f"{name}:{port}" if name else None


@dataclass(frozen=True)
class Workspace:
    """What a plug-in has for one trial: the metering endpoint, and an empty folder of its own."""

    base_url: str  # it speaks OpenAI's format
    api_key: str  # good for this trial alone
    models: dict[str, str]  # what to ask the endpoint for, by the helper's name
    folder: Path
    trial_id: str  # of no other trial, rerun or study, and the same after a resume

    def write_id(self, step: int) -> str:
        """A key for a step's write, by which a service can tell that a resume repeats it."""
        return f"{self.trial_id}-{step}"

    def model(self, helper: str) -> str:
        """The `model` that a request to this helper must give. Raises BadInput."""
        if helper not in self.models:
            example = "text-embedding-3-small" if "embed" in helper else "gpt-5-mini"
            raise BadInput(
                f"A condition needs a helper model called '{helper}', and the manifest names "
                f"none. Add one at its top level, such as:\n"
                f"helpers:\n  {helper}: {{provider: openai, name: {example}}}"
            )
        return self.models[helper]

    @cached_property
    def client(self) -> "OpenAI":
        """OpenAI's own client, aimed at the endpoint, which does the waiting and retrying."""
        from openai import OpenAI  # slow, and most studies need none

        return OpenAI(base_url=self.base_url, api_key=self.api_key, timeout=None, max_retries=0)

    def embed(self, text: str, helper: str = "embeddings") -> list[float]:
        """The vector of a text, in one billed call."""
        return self.client.embeddings.create(model=self.model(helper), input=text).data[0].embedding


@runtime_checkable
class UsesWorkspace(Protocol):
    """A memory or a model that wants a workspace."""

    def start_trial(self, workspace: Workspace) -> None:
        """Get ready to play. It is called once, before anything else in a trial."""


def is_stateful(memory: object) -> bool:
    """Whether a memory says that it keeps state outside its store."""
    return getattr(memory, "stateful", False) is True


def services_of(memory: object) -> Services | None:
    """The servers that a memory names, if any. Raises BadInput."""
    urls = getattr(memory, "services", None)
    if not urls:
        return None
    name = type(memory).__name__
    if is_stateful(memory) or not isinstance(memory, UsesWorkspace):
        raise BadInput(
            f"{name} has `services`, so it needs `start_trial`, to learn the `workspace.trial_id` "
            "under which to keep each trial apart. It cannot be `stateful`, since it is not "
            "replayed on resuming: keep its state in the service or the store."
        )
    named = {"urls": urls, "api_key_env": getattr(memory, "api_key_env", None)}
    return validate(named, Services, f"The services of {name}")


def is_metered(memory: object) -> bool:
    """Whether a memory may reach only the metering endpoint, and any services that it names."""
    return is_stateful(memory) or isinstance(memory, UsesWorkspace)


def import_extra(name: str) -> ModuleType:
    """The library that Parcelrun's extra of the same name installs. Raises BadInput."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise BadInput(
            f"`memory: {name}` needs a library that is not installed ({error.name}). "
            f"In the checkout, run: pip install --constraint constraints.txt '.[{name}]'"
        ) from None


class _StudyFinder:
    """Lets Python import from one study's folder at a time, never in place of a library."""

    def __init__(self) -> None:
        self.folder: Path | None = None

    def find_spec(
        self, name: str, path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The study's own top-level module of this name, if it has one."""
        if self.folder is None or path is not None:
            return None
        own = PathFinder.find_spec(name, [str(self.folder)])
        if own is None or is_reserved(name):
            return None
        other = PathFinder.find_spec(name)
        if other is None:
            return own
        return own if own.origin and not _is_installed(other.origin or "") else None

    def turn_to(self, folder: Path | None) -> None:
        """Forget the modules of the last folder, and import from this one."""
        loaded = sys.modules.copy() if self.folder else {}
        stale = {name for name, module in loaded.items() if self._gave(name, module)}
        for name in loaded:
            if name.partition(".")[0] in stale:
                del sys.modules[name]
        self.folder = folder
        importlib.invalidate_caches()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def _gave(self, name: str, module: ModuleType) -> bool:
        if "." in name or is_reserved(name):
            return False
        spec = getattr(module, "__spec__", None)
        if spec is None:
            return False
        places = [spec.origin, *(spec.submodule_search_locations or [])]
        return any(Path(place).parent == self.folder for place in places if place)


_finder = _StudyFinder()
_turning = threading.RLock()
_study_folder: ContextVar[Path | None] = ContextVar("study_folder", default=None)


@contextmanager
def in_empty_folder() -> Iterator[None]:
    """Work in a new folder, so that no two trials share a relative or a temporary file."""
    before = tempfile.tempdir
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        tempfile.tempdir = folder
        try:
            yield
        finally:
            tempfile.tempdir = before


def is_reserved(name: str) -> bool:
    """Whether a top-level module is Python's or Parcelrun's, and so never a study's own."""
    return name in sys.stdlib_module_names or name in ("parcelrun", "__main__")


def use_plugin_folder(folder: Path) -> None:
    """Take this thread's plug-ins from a study's folder, as its files are now."""
    _study_folder.set(folder.resolve())
    forget_modules()


def forget_modules() -> None:
    """Have the study's own modules imported afresh, as they are in a new process."""
    with _turning:
        _finder.turn_to(_study_folder.get())


def load_class(name: str) -> Callable[..., Any]:
    """What builds the class that `module:Class` names. Raises BadInput.

    A plug-in is imported and built offline, since no trial would record what it spent then.
    """
    if name.startswith("parcelrun."):
        return _import(name)
    with _turning, _without_a_server(name, "imported"):
        if _finder.folder != _study_folder.get():  # another thread has another study
            forget_modules()
        plugin = _import(name)
        _require_unshadowed(name)

    def build(*arguments: object, **options: object) -> Any:
        with _without_a_server(name, "built"):
            try:
                return plugin(*arguments, **options)
            except (Exception, SystemExit) as error:
                is_the_call = error.__traceback__ and not error.__traceback__.tb_next
                if is_the_call or isinstance(error, ParcelrunError):  # options that do not fit
                    raise
                raise BadInput(f"As it was built, {name} {raised(error)}") from error

    return build


def uses_workspace(name: str) -> bool:
    """Whether `module:Class` names a class that wants a workspace. It is not built."""
    load_class(name)
    with _turning:
        return isinstance(_import(name), UsesWorkspace)


def raised(error: BaseException) -> str:
    """What a plug-in raised, with the last line of its own code that it came through."""
    theirs = []
    for frame in traceback.extract_tb(error.__traceback__):
        is_pythons = frame.filename.startswith(("<", sysconfig.get_path("stdlib")))
        if _is_installed(frame.filename) or not is_pythons:
            theirs.append(frame)
    theirs = [frame for frame in theirs if not frame.filename.startswith(OUR_CODE)]
    own = [frame for frame in theirs if not _is_installed(frame.filename)]
    if not theirs:
        return f"raised {error!r}."
    frame = (own or theirs)[-1]
    return f"raised {error!r} in {Path(frame.filename).name}, line {frame.lineno}: {frame.line}"


def _is_installed(path: str) -> bool:
    return not INSTALLED.isdisjoint(Path(path).parts)


def _import(name: str) -> Callable[..., Any]:
    try:
        found: Callable[..., Any] = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise BadInput(
            f"Cannot load {name}: {error}. Install the module, or put it in the study's folder."
        ) from error
    except (Exception, SystemExit) as error:
        raise BadInput(f"Cannot load {name}: importing it {raised(error)}") from error
    return found


@contextmanager
def _without_a_server(name: str, doing: str) -> Iterator[None]:
    try:
        with offline():
            yield
    except ReachedOut as stopped:
        raise BadInput(
            f"{name} tried to {stopped.attempt} while it was being {doing}. It was stopped, since "
            "no trial would record the cost. Move that into a model's `ask`, or into a memory's "
            "`write` after `turn.charge`."
        ) from None


def _require_unshadowed(name: str) -> None:
    """The file that is frozen with the study must be the one that runs."""
    module = name.partition(":")[0]
    used = getattr(sys.modules.get(module), "__file__", None)
    if _finder.folder is None or used is None:
        return
    stem = _finder.folder.joinpath(*module.split("."))
    for own in (stem / "__init__.py", stem.with_suffix(".py")):
        if own.is_file() and own.read_bytes() == Path(used).read_bytes():
            return
        if own.is_file():
            raise BadInput(f"Python loads {used} in place of {own}. Give your module another name.")
