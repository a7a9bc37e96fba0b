"""A file that is generated from the store's entries, and that users may edit in place."""

import sys

from levyjax._archive import compute_checksum
from levyjax.pipeline.store.store import Store


class GeneratedFile:
    """The file `name` in the root of `store`. A hidden file beside it lists the checksums of its generated versions."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name, self._checksum_name = store, name, f".{name}.sha256"

    def is_tracked(self) -> bool:
        """Return whether `replace_content` has ever been called on this file."""
        return self.store.contains(self._checksum_name)

    def read_untracked_content(self) -> bytes | None:
        """Return the content, unless the file is absent or is exactly as `replace_content` wrote it."""
        content = self.store.read_bytes(self.name)
        checksums = (self.store.read_bytes(self._checksum_name) or b"").split()
        return None if content is None or compute_checksum(content).encode() in checksums else content

    def replace_content(self, content: bytes) -> None:
        """Write `content`, after saving a backup of any untracked content. The caller holds the lock on `name`."""
        if (untracked_content := self.read_untracked_content()) is not None:
            self._save_backup(untracked_content)
        # The checksum list covers both versions, so that a kill between the two writes is not taken for an edit.
        previous_content = self.store.read_bytes(self.name) if untracked_content is None else None
        checksums = [compute_checksum(version) for version in (previous_content, content) if version is not None]
        for name, data in [(self._checksum_name, "\n".join(checksums).encode()), (self.name, content)]:
            with self.store.open_for_writing(name) as file:
                file.write(data)

    def _save_backup(self, content: bytes) -> None:
        stem, _, extension = self.name.rpartition(".")
        backup_name = f"{stem}-backup-{compute_checksum(content)[:8]}.{extension}"
        with self.store.open_for_writing(backup_name) as file:
            file.write(content)
        print(
            f"{self.store.root / self.name} was edited, or written by an earlier version of levyjax. "
            f"It is regenerated from the store's entries, and your copy is {self.store.root / backup_name}.",
            file=sys.stderr,
        )
