"""Compiling the collector's parts for the job's PyTorch, once for all ranks and all later runs."""

import contextlib
import ctypes
import fcntl
import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

from profd._profctl import PREFIX

_SOURCES = Path(__file__).parent / "sources"
_PARTS = _SOURCES / "client/collectors/torch"
_TORCH = Path(torch.__file__).parent
_PATIENCE_SECONDS = 300
# The ranks that waited for a failed build do not each try again.
_FAILURE_SECONDS = 600


class BuildError(Exception):
    pass


def _flags() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    # Without NDEBUG, RecordFunction has another layout than in PyTorch's own build.
    return [
        *("-std=c++20", "-O2", "-DNDEBUG", "-w", "-shared", "-fPIC", "-fvisibility=hidden"),
        *("-fno-plt", "-pthread", "-Wl,--build-id", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"),
    ]


def _file_name(part: str) -> str:
    system = os.uname().machine, os.confstr("CS_GNU_LIBC_VERSION")
    version = torch.__version__, torch.version.git_version, torch.version.cuda
    size = (_TORCH / "lib/libc10.so").stat().st_size
    digest = hashlib.sha256(repr((system, version, size, _flags())).encode())
    for source in [_PARTS / f"{part}.cpp", *sorted(_SOURCES.rglob("*.h"))]:
        digest.update(source.read_bytes())
    return f"{part}-torch-{torch.__version__}-{digest.hexdigest()[:16]}.so"


def _folders() -> list[Path]:
    if named := os.environ.get("PROFD_CACHE"):
        usual = Path(named).absolute()
    else:
        usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "profd")
    spare = Path(os.environ.get("TMPDIR") or "/tmp", f"profd-cache-{os.geteuid()}")
    return [folder for folder in (usual, spare) if folder.is_absolute()]


def _is_trusted(folder: Path) -> bool:
    """The job runs what is in it, so no other user may have put anything there."""
    try:
        owners, status = {folder.lstat().st_uid}, folder.stat()
    except OSError:
        return False
    return owners | {status.st_uid} <= {0, os.geteuid()} and not status.st_mode & 0o002


def _writable_folder() -> Path:
    for folder in _folders():
        with contextlib.suppress(OSError):
            folder.mkdir(0o755, parents=True, exist_ok=True)
        if _is_trusted(folder) and os.access(folder, os.W_OK):
            return folder
    raise BuildError("there is no folder of this user's to compile in; PROFD_CACHE names one")


def _compiler() -> list[str]:
    named = os.environ.get("CXX")
    for words in [shlex.split(named)] if named else [["c++"], ["g++"], ["clang++"]]:
        if words and shutil.which(words[0]):
            return words
    raise BuildError(
        f"the C++ compiler that CXX names, {named}, was not found"
        if named
        else "no C++ compiler was found; install g++, or set CXX"
    )


def _command(part: str, output: str) -> list[str]:
    # Conda keeps PyTorch's headers and libraries in the environment's own folders.
    includes = [_SOURCES, _TORCH / "include", _TORCH / "include/torch/csrc/api/include"]
    libraries = ["c10", "torch_cpu"]
    spare = [Path(sys.prefix, "include")]
    if part == "cuda_memory":
        libraries.append("c10_cuda")
        spare += sorted(_TORCH.parent.glob("nvidia/*/include"))
        spare += _TORCH.parent.glob("triton/backends/nvidia/include")
        spare.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"))
    return [
        *_compiler(),
        *_flags(),
        *(f"-I{folder}" for folder in includes),
        *(f"-idirafter{folder}" for folder in spare),
        str(_PARTS / f"{part}.cpp"),
        *(f"-L{folder}" for folder in (_TORCH / "lib", f"{sys.prefix}/lib")),
        *(f"-l{library}" for library in libraries),
        f"{PREFIX}/lib/libprofd.so.1",
        *("-o", output),
    ]


def _run_compiler(command: list[str]) -> tuple[int, bytes]:
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        process_group=0,
    ) as compiler:
        try:
            output = compiler.communicate(timeout=_PATIENCE_SECONDS)[0]
        except BaseException as error:
            os.killpg(compiler.pid, signal.SIGKILL)
            if not isinstance(error, subprocess.TimeoutExpired):
                raise
            return 1, b"The compiler took too long.\n"
    return compiler.returncode, output


def _compile(part: str, path: Path, retry: bool) -> None:
    """The library appears whole or not at all, so it is safe even where locks do not work."""
    compiler = hashlib.sha256(repr(_compiler()).encode()).hexdigest()[:8]
    log = path.with_suffix(f".{compiler}.log")
    if retry or not log.exists() or time.time() - log.stat().st_mtime > _FAILURE_SECONDS:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            made = Path(scratch, path.name)
            command = _command(part, str(made))
            status, output = _run_compiler(command)
            if status == 0 and made.exists():
                with made.open("rb") as file:
                    os.fsync(file.fileno())
                made.replace(path)
                return
        log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + output)
    raise BuildError(f"the collector did not compile for PyTorch {torch.__version__}; see {log}")


@contextlib.contextmanager
def _taking_turns(path: Path) -> Iterator[None]:
    """lockf's lock also works over NFS, dies with its holder, and is not inherited by a fork."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with path.with_suffix(".lock").open("ab") as file:
        while not path.exists():
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except (BlockingIOError, PermissionError):
                if time.monotonic() > deadline:
                    raise BuildError(f"another process has held {file.name} too long") from None
                time.sleep(0.05)
            except OSError:
                break
        yield


def library_path(part: str, retry: bool = False) -> Path:
    try:
        name = _file_name(part)
        for folder in _folders():
            if _is_trusted(folder) and os.access(folder / name, os.R_OK):
                return folder / name
        _compiler()
        path = _writable_folder() / name
        with _taking_turns(path):
            if not path.exists():
                _compile(part, path, retry)
    except OSError as error:
        raise BuildError(f"{error}; PROFD_CACHE names another folder to compile in") from error
    return path


def load(part: str) -> ctypes.CDLL:
    path = library_path(part)
    with contextlib.suppress(OSError):
        return ctypes.CDLL(str(path))
    try:
        path.unlink(missing_ok=True)
        return ctypes.CDLL(str(library_path(part)))
    except OSError as error:
        raise BuildError(f"the compiled collector does not load: {error}") from error
