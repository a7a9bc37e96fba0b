"""Score samplers over a grid of settings. `conf/sweep.yaml` has the text of `--help`."""

from collections.abc import Sequence

from levyjax.pipeline.cli.grid import DEFAULT_ALGORITHMS, build_jobs, parse_grid
from levyjax.pipeline.cli.launch import launch_jobs
from levyjax.pipeline.cli.running import print_results, run_and_print
from levyjax.pipeline.cli.runtime import configure_command


@configure_command()
def main(arguments: Sequence[str] | None = None) -> None:
    """Run `levyjax sweep` with `arguments`, which default to `sys.argv[1:]`."""
    grid = parse_grid(arguments, [DEFAULT_ALGORITHMS])
    if grid is None:
        return
    if grid.has_launcher:
        print_results(launch_jobs(grid))
    else:
        run_and_print(build_jobs(grid))
