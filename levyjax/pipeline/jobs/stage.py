"""The base of the stages, each of which is computed once for a store and shared by the jobs that need it."""

from collections.abc import Callable, Mapping

from levyjax.pipeline.config.settings import Json
from levyjax.pipeline.store import Arrays, Store, compute_entry_key
from levyjax.pipeline.store.fingerprint import compute_fingerprint

type ProgressCallback = Callable[[str, float], None]  # Takes a stage's name, and the fraction of it just finished.


def ignore_progress(stage: str, fraction: float) -> None:
    """A `ProgressCallback` that does nothing."""


class Stage:
    """Work that `key_inputs` and the source code determine. Construction checks the settings, and is fast.

    Attributes:
        directory: The directory of this kind of entry in the store.
        whole_packages: The argument of `compute_fingerprint`.
        code: A digest of the source code.
        entry: The key of the result.
    """

    directory: str
    whole_packages = True

    def __init__(self, key_inputs: Mapping[str, Json]) -> None:
        self.code = compute_fingerprint(dict(key_inputs), whole_packages=self.whole_packages)
        self._metadata = {"settings": dict(key_inputs), "code": self.code}
        self.entry = compute_entry_key(self._metadata)

    def is_stored(self, store: Store) -> bool:
        """Return whether `store` has the result."""
        return store.contains(f"{self.directory}/{self.entry}.npz")

    def _fetch_arrays(self, store: Store, compute: Callable[[], Arrays]) -> Arrays:
        return store.fetch_entry(self.directory, self._metadata, compute)
