"""Write a trace to a store, as a table and as a figure in each format."""

from levyjax.pipeline.config.settings import JobSpec
from levyjax.pipeline.formatting import format_csv_rows
from levyjax.pipeline.report.content import build_slug, render_formats
from levyjax.pipeline.store import Store
from levyjax.tracing import Trace

TRACE_DIRECTORY = "traces"
_CURVE_NAMES = ("bias", "spread", "energy")


def save_trace(store: Store, spec: JobSpec, trace: Trace) -> str:
    """Replace the files of the job `spec` in `store`, and return a sentence with their paths."""
    columns = {
        "sigma": trace.sigmas,
        **{
            name + suffix: values
            for name in _CURVE_NAMES
            for suffix, values in zip(("", "_floor", "_floor_std"), getattr(trace, name), strict=True)
        },
        "failed_fraction": trace.failed_fraction,
        "is_off_path": trace.is_off_path,
    }
    table = format_csv_rows([columns, *zip(*(values.tolist() for values in columns.values()), strict=True)])
    files = {
        "csv": table.encode(),
        "txt": f"{spec.label}\n{trace}\n".encode(),
        **render_formats(trace.plot(spec.label)),
    }
    stem = f"{TRACE_DIRECTORY}/{build_slug(spec.label)}"
    with store.hold_lock(stem):
        for suffix, content in files.items():
            with store.open_for_writing(f"{stem}.{suffix}") as file:
                file.write(content)
    return f"The trace is in {store.root / stem}.png, and in .pdf, .svg and .csv files beside it."


def load_traces(store: Store) -> list[tuple[str, str, bytes]]:
    """Return the job's label, the sentence and the PNG image of each trace in `store`."""
    traces = []
    for name in store.list_files(TRACE_DIRECTORY, ".txt"):
        text, png = store.read_bytes(name), store.read_bytes(f"{name.removesuffix('.txt')}.png")
        if text and png:
            label, _, sentence = text.decode(errors="replace").partition("\n")
            traces.append((label, sentence.strip(), png))
    return traces
