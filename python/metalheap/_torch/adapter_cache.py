"""Where compiled adapters are kept, and whether one may be loaded."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from metalheap import _native
from metalheap._errors import InstallError

# Those that came in the wheel, under the same names as in the cache.
PREBUILT = Path(_native.__file__).with_name("prebuilt")

_DAMAGED = "is damaged or cut short"


def prebuilt_versions(name: str) -> list[str]:
    """Return the versions of torch for which that adapter came in the wheel."""
    found = (path.name.removeprefix(f"{name}-torch") for path in PREBUILT.glob(f"{name}-torch*"))
    return sorted({each.rsplit("-", 2)[0] for each in found})


class AdapterCache:
    """One adapter's place. Its name ends with a digest of its bytes, because loading a library
    that was cut short kills the process."""

    def __init__(self, stem: str) -> None:
        self.fault = ""
        """Why `find` did not take what was there."""
        self._stem = stem
        self._refused: list[Path] = []
        if chosen := os.environ.get("METALHEAP_CACHE_DIR"):
            # An image's builder may choose a folder for another user to read.
            self._folder, self._mode = Path(chosen).expanduser().absolute(), 0o755
        else:
            import platformdirs

            self._folder, self._mode = platformdirs.user_cache_path("metalheap").absolute(), 0o700

    def find(self) -> Path | None:
        return self._find_in(PREBUILT) or self._find_in(self._folder)

    @contextlib.contextmanager
    def scratch_file(self) -> Iterator[Path]:
        """Where to build, so that processes that build at once never see half a file."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True, mode=self._mode)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                yield Path(scratch, f"{self._stem}.so")
        except OSError as error:
            raise InstallError(
                f"cannot build the adapter in {self._folder}: {error}. "
                "Set METALHEAP_CACHE_DIR to a folder that can be written"
            ) from error

    def keep(self, built: Path) -> Path:
        built.chmod(0o755)
        adapter = built.replace(self._folder / self._name_for(built))
        for damaged in self._refused:
            # Another process may have just mended it.
            if self._fault_of(damaged) == _DAMAGED:
                with contextlib.suppress(OSError):
                    damaged.unlink()
        return adapter

    def _find_in(self, folder: Path) -> Path | None:
        try:
            names = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            self.fault = f"the adapter's folder {folder} cannot be read ({error.strerror})"
            return None
        for name in names:
            if name.startswith(f"{self._stem}-") and name.endswith(".so"):
                if not (fault := self._fault_of(folder / name)):
                    return folder / name
                self.fault = f"the adapter {folder / name} {fault}"
                if folder == self._folder:
                    self._refused.append(folder / name)
        return None

    def _fault_of(self, adapter: Path) -> str:
        try:
            # Root and the package's owner could change metalheap's own code anyway.
            trusted = (os.geteuid(), 0, Path(__file__).stat().st_uid)
            if (owner := adapter.stat().st_uid) not in trusted:
                return f"belongs to another user ({owner})"
            if adapter.name == self._name_for(adapter):
                return ""
        except OSError as error:
            return f"cannot be read ({error.strerror})"
        return _DAMAGED

    def _name_for(self, adapter: Path) -> str:
        return f"{self._stem}-{hashlib.sha256(adapter.read_bytes()).hexdigest()[:16]}.so"
