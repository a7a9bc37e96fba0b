"""Run the leaderboard's jobs, and publish them. A rerun resumes, and several processes can share a store."""

import argparse
import time

from experiments.leaderboard.entries import PARTS, iterate_jobs
from experiments.leaderboard.publishing import publish_leaderboard
from levyjax.pipeline.cli.compilation_cache import release_compiled_programs
from levyjax.pipeline.cli.runtime import configure_command
from levyjax.pipeline.store import Store


@configure_command()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=[*PARTS], help="With no name, it only publishes.")
    parser.add_argument("--algorithms", nargs="+", help="The default is all of them.")
    options = parser.parse_args()
    store = Store(options.store)
    for part in map(PARTS.__getitem__, options.parts):
        algorithms = [name for name in options.algorithms or part.algorithms if name in part.algorithms]
        for job in iterate_jobs(part._replace(algorithms=algorithms)):
            release_compiled_programs()
            start_time, record = time.perf_counter(), job.run(store).record
            print(f"{job.label}: {record.energy.mean():.4f} in {time.perf_counter() - start_time:.1f} s", flush=True)
    publish_leaderboard(store)


if __name__ == "__main__":
    main()
