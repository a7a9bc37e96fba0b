"""Compose settings as the commands do, without building any object."""

from levyjax.pipeline.cli.grid import DEFAULT_ALGORITHMS, parse_grid


def compose_specs(*arguments, defaults=(DEFAULT_ALGORITHMS,)):
    return [spec for spec, _ in parse_grid([*map(str, arguments)], defaults).settings]


def compose_spec(*arguments):
    (spec,) = compose_specs(*arguments, defaults=())
    return spec


def write_file(path, content):
    """Write text as UTF-8, or bytes as they are, and create the parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
