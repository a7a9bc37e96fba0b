"""A progress bar over all the jobs of a command, with the estimated remaining time."""

import math
from collections.abc import Generator, Mapping

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from levyjax.parallel import hosts
from levyjax.pipeline.jobs.cost_estimate import Cost, describe_costs
from levyjax.pipeline.jobs.job import Job
from levyjax.pipeline.jobs.stage import ProgressCallback

_MIN_SECONDS_TO_PRINT_ESTIMATE = 60


def track_progress[J: Job](costs: Mapping[J, Cost]) -> Generator[tuple[J, ProgressCallback], None, None]:
    """Yield each job with its progress callback. If stderr is no terminal, print one line a job in place of the bar."""
    console = Console(stderr=True, quiet=not hosts.is_first_host(), markup=False, emoji=False, highlight=False)
    total_seconds, completed_seconds = sum(sum(cost.seconds.values()) for cost in costs.values()), 0.0
    if total_seconds > _MIN_SECONDS_TO_PRINT_ESTIMATE:
        console.print(describe_costs(costs.values()), soft_wrap=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        "left",
    )
    with Progress(*columns, console=console, transient=True, speed_estimate_period=math.inf) as bar:
        task = bar.add_task("starting", total=total_seconds or None)
        for job_number, (job, cost) in enumerate(costs.items(), start=1):

            def advance_bar(stage: str, fraction: float, cost: Cost = cost) -> None:
                bar.update(task, description=stage, advance=cost.seconds.get(stage, 0) * fraction)

            remaining_ratio = total_seconds / completed_seconds - 1 if completed_seconds else 0
            remaining_minutes = math.ceil((bar.tasks[0].elapsed or 0) * remaining_ratio / 60)
            estimate = f" (about {remaining_minutes} min left)" if remaining_minutes and not console.is_terminal else ""
            console.print(f"[{job_number}/{len(costs)}] {job.label}{estimate}", soft_wrap=True)
            yield job, advance_bar
            completed_seconds += sum(cost.seconds.values())
            bar.update(task, completed=completed_seconds)
