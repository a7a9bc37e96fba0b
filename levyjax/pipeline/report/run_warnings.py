"""The warnings about a sampler's setup, such as a clamp, which are stored beside its samples."""

from collections.abc import Sequence

from levyjax.pipeline.store import Store

_DIRECTORY = "warnings"
WARNING_NOTE = "¶ Its run had a warning, of a clamp or of an early stop, and its scores include that effect."


def save_warnings(store: Store, entry: str, warnings: Sequence[str]) -> None:
    """Write the `warnings` of the job whose samples have the key `entry`, if there are any."""
    if warnings:
        with store.hold_lock(name := f"{_DIRECTORY}/{entry}.txt"), store.open_for_writing(name) as file:
            file.write(" ".join(warnings).encode())


def load_warning(store: Store, entry: str) -> str:
    """Return the text that `save_warnings` wrote for `entry`, or an empty string."""
    return (store.read_bytes(f"{_DIRECTORY}/{entry}.txt") or b"").decode(errors="replace")
