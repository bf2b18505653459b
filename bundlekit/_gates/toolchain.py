"""Which of the host's files the programs on PATH need, so that a sandbox shows those and no more."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")))

# A folder is an installation if it holds one of these. Only its program parts are shown: credentials sit beside them.
_MARKS = (
    *("pyvenv.cfg", "conda-meta", "lib/python3*", "lib/pypy3*", "lib/node_modules", "include/node", "lib/rustlib"),
    *("lib/ruby", "lib/perl5", "lib/gcc", "lib/clang", "lib/modules", "pkg/tool", "Cellar"),
)
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "ssl/cacert.pem", "*-linux-gnu")
_PARTS_BY_MARK = {
    "pkg/tool": ("pkg", "src", "go.env", "VERSION"),
    "lib/modules": ("conf", "release"),
    "Cellar": ("Cellar", "opt"),
}
_MANAGER_PARTS = ("bin", "libexec", "versions", "version", "installs", "plugins", "*env.d")
_SELECTORS = ("PYENV_VERSION", "RBENV_VERSION", "NODENV_VERSION", "RUSTUP_TOOLCHAIN")
_MAX_HOPS = 16


@dataclass(frozen=True)
class Toolchain:
    paths: frozenset[Path]
    """The files and folders that it needs, besides the system's."""
    variables: dict[str, str]
    homes: frozenset[Path]

    def host_names(self) -> dict[str, str]:
        """What to call each of the host's own folders in text that ships."""
        places = {path.parent for path in self.paths if len(path.parts) > 2}
        names = {str(place): "/toolchain" for place in places if not _too_wide(place, self.homes)}
        return (
            {str(path): f"/toolchain/{path.name}" for path in self.paths}
            | names
            | dict.fromkeys(map(str, self.homes), "~")
        )


def host_toolchain() -> Toolchain:
    homes = _homes()
    entries = (Path(os.path.normpath(entry)) for entry in os.get_exec_path() if os.path.isabs(entry))
    folders = [folder for folder in dict.fromkeys(entries) if os.path.isdir(folder) and not _too_wide(folder, homes)]
    variables = {name: os.environ[name] for name in _SELECTORS if name in os.environ}
    variables["PATH"] = os.pathsep.join(map(str, folders)) or os.defpath
    programs = {hop for folder in folders for link in _links_in(folder) for hop in _hops(link) if not _of_system(hop)}
    paths = {*folders, *filter(os.path.isfile, programs)}
    for folder in {*folders, *map(_real, folders), *(program.parent for program in programs)}:
        if not _of_system(folder):
            paths.update(_needed_by(folder, homes))
    rustup = Path(os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup"))
    if os.path.isdir(rustup) and any(os.path.exists(folder / "rustup") for folder in folders):
        paths.update(_parts(rustup, ("toolchains", "settings.toml", "update-hashes", "downloads", "tmp")))
        variables["RUSTUP_HOME"] = str(rustup)
    if (user_base := Path(os.path.expanduser("~/.local"))) / "lib" in paths:
        variables["PYTHONUSERBASE"] = str(user_base)
    paths.update([_real(path) for path in paths])
    needed = (path for path in paths if not _of_system(path) and not _too_wide(path, homes))
    return Toolchain(frozenset(needed), variables, homes)


def _needed_by(folder: Path, homes: frozenset[Path]) -> Iterator[Path]:
    """What the programs in `folder` load."""
    prefix = folder.parent
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    elif _too_wide(prefix, homes):
        return
    elif folder.name == "shims":
        yield from _parts(prefix, _MANAGER_PARTS)
    elif prefix.name == ".local":
        # Its `share` holds the user's own data, keyrings included.
        yield from (prefix / "lib" for _ in _parts(prefix, ("lib/python3*", "lib/node_modules")))
    elif folder.name == "bin" and (marks := [mark for mark in _MARKS if _parts(prefix, (mark,))]):
        yield from _parts(prefix, _PARTS + tuple(part for mark in marks for part in _PARTS_BY_MARK.get(mark, ())))
        for python in _hops(folder / "python") if "pyvenv.cfg" in marks else ():
            if not _of_system(python) and not os.path.exists(python.parent.parent / "pyvenv.cfg"):
                yield from _needed_by(python.parent, homes)
        if (base := _base_of_venv(prefix)) and not os.path.exists(base.parent / "pyvenv.cfg"):
            yield from _needed_by(base, homes)


def _base_of_venv(prefix: Path) -> Path | None:
    with suppress(OSError):
        if found := re.search(rb"^home *= *(/.*?)\s*$", (prefix / "pyvenv.cfg").read_bytes(), re.MULTILINE):
            return Path(os.fsdecode(found[1]))
    return None


def _parts(prefix: Path, patterns: tuple[str, ...]) -> list[Path]:
    with suppress(OSError):
        return [path for pattern in patterns for path in prefix.glob(pattern) if os.path.exists(path)]
    return []


def _links_in(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [Path(entry.path) for entry in os.scandir(folder) if entry.is_symlink()]
    return []


def _hops(link: Path) -> Iterator[Path]:
    """Each path that following `link` passes through."""
    with suppress(OSError):
        for _ in range(_MAX_HOPS):
            target = os.readlink(link)
            link = Path(os.path.normpath(target if os.path.isabs(target) else _real(link.parent) / target))
            yield link


def _homes() -> frozenset[Path]:
    import pwd

    names = {os.environ.get("HOME", "")}
    with suppress(KeyError):
        names.add(pwd.getpwuid(os.getuid()).pw_dir)
    homes = {Path(name) for name in names if os.path.isabs(name)}
    return frozenset(homes.union(map(_real, homes)) - {Path("/"), *SYSTEM})


def _too_wide(path: Path, homes: frozenset[Path]) -> bool:
    """Whether showing `path` would show a whole home or temporary folder."""
    wide = (*homes, Path("/tmp"), Path("/var/tmp"), Path("/etc"), Path("/run"), Path(tempfile.gettempdir()))
    return any(each.is_relative_to(form) for form in (path, _real(path)) for each in wide)


def _of_system(path: Path) -> bool:
    return f"{path}/".startswith((*(f"{root}/" for root in SYSTEM), "/etc/", "/proc/", "/dev/", "/sys/", "/run/user/"))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
