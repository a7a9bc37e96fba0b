"""Write cells as .npz files, for a sampler in any framework. The arguments of `levyjax sweep` select the cells."""

from collections.abc import Sequence
from pathlib import Path

from levyjax._validation import check_integer
from levyjax.pipeline.cli.arguments import CommandParser
from levyjax.pipeline.cli.grid import plan_jobs
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.config.settings import ADDITIVE_NAME, LEVY_PRIOR_NAME
from levyjax.pipeline.exchange.cell_files import check_file_size, match_existing_file, write_cell_file
from levyjax.pipeline.exchange.exports import Export, build_export, save_export
from levyjax.pipeline.jobs.algorithm_job import AlgorithmJob
from levyjax.pipeline.store import Store

ALL_CELLS = (
    "increment=gauss,laplace,student1,student2,student3,bernoulli_laplace",
    "operator=denoising,deconvolution,inpainting,fourier",
)


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax export` with `arguments`, or with `sys.argv[1:]` if that is None."""
    parser = CommandParser("export", __doc__)
    parser.add_argument("--all", action="store_true", help="every increment and operator that no argument selects")
    parser.add_path_option("cells", "cells", "the output directory")
    parser.add_option("training_signals", 10_000, "the number of draws from the prior to include", type=int)
    options, hydra_arguments = parser.parse_known_options(arguments)
    training_signal_count = check_integer("training_signals", options.training_signals)
    stores = _plan_cells(hydra_arguments, options.all)
    for job in stores:
        check_file_size(job.settings.cell.length, training_signal_count)

    exports: dict[AlgorithmJob, tuple[Path, Export]] = {}
    first_exports: dict[Path, Export] = {}
    for job in stores:
        export = build_export(job)
        path = Path(options.cells, f"{export.name}.npz")
        if (first := first_exports.setdefault(path, export)).identifier != export.identifier:
            raise ValueError(
                f"{first.label} and {export.label} would both be written to {path}. "
                "Export them separately, each with its own cells=PATH."
            )
        exports[job] = path, match_existing_file(path, export)

    for job, (path, export) in exports.items():
        save_export(stores[job], export)
        write_cell_file(path, job, export, training_signal_count)
        preset = job.settings.preset
        print(f"{path}: {preset.num_signals} test signals, for {preset.num_samples} samples each")


def _plan_cells(arguments: list[str], all_cells: bool) -> dict[AlgorithmJob, Store]:
    """Return one job for each cell that `arguments` select. The default preset is `leaderboard`."""
    values = dict(argument.partition("=")[::2] for argument in arguments)
    bundled_options = {"prior": LEVY_PRIOR_NAME, "likelihood": ADDITIVE_NAME}  # Those of the preset's test set.
    if "test_set" not in values and any(values.get(group, name) != name for group, name in bundled_options.items()):
        arguments = [*arguments, "test_set=null"]
    return plan_jobs(arguments, ["preset=leaderboard", "algorithm=reference", *(ALL_CELLS if all_cells else ())])
