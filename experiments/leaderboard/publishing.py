"""Add a store's jobs to the bundled scores, and write the leaderboard's files in docs/results/."""

from experiments.files import RESULTS_DIRECTORY, write_table
from experiments.leaderboard import correlations, figures, ratios, scores, tables
from levyjax.pipeline.report.reading import read_records
from levyjax.pipeline.store import Store


def publish_leaderboard(store: Store) -> None:
    """Results that `store` lacks are retained, so the parts can run in separate stores."""
    sections = read_records(store)[0]
    scores.merge_scores(sections)
    results = scores.load_results()
    for name, part in results.items():
        write_table(tables.build_cell_table(name, part))
    for build_table in (
        tables.build_summary_table,
        tables.build_defaults_table,
        correlations.build_correlation_table,
        ratios.build_ratio_table,
    ):
        write_table(build_table(results))
    figures.plot_budgets(results).savefig(RESULTS_DIRECTORY / "leaderboard-budgets.png", dpi=110)
    if figure := figures.plot_image_example([record for records in sections.values() for record in records]):
        figure.savefig(RESULTS_DIRECTORY / "leaderboard-image.png", dpi=90)
