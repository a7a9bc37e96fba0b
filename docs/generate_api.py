"""Generate docs/api.md from the docstrings. Run `python -m docs.generate_api` in the root of a clone."""

import functools
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import griffe
import jinja2

import levyjax as lj
import levyjax.torch as ljt
from levyjax import interfaces, mcmc, pipeline, tracing, tuning
from levyjax.denoisers import learned
from levyjax.evaluate import find_truth, noise_level, simulate_signals, stage_keys

OUTPUT_PATH = Path(__file__).with_name("api.md")

# An object that several modules export is listed under the first of them.
PUBLIC_MODULES = {
    "lj": lj,
    "lj.likelihoods": lj.likelihoods,
    "lj.samplers": lj.samplers,
    "lj.estimators": lj.estimators,
    "lj.metrics": lj.metrics,
    "lj.gibbs": lj.gibbs,
    "lj.testing": lj.testing,
    "levyjax.denoisers.learned": learned,
    "levyjax.pipeline": pipeline,
    "levyjax.tracing": tracing,
    "levyjax.torch": ljt,
}
# Documented objects of modules whose other names are internal.
OTHER_OBJECTS = {
    "levyjax.evaluate": (stage_keys, simulate_signals, find_truth, noise_level),
    "levyjax.tuning": (tuning.Tuned, tuning.Trial, tuning.draw_references),
    "levyjax.interfaces": (interfaces.ExactDenoiser, interfaces.DenoisingPosterior, interfaces.SweepCounts),
    "levyjax.mcmc": (mcmc.ChainMethod,),
}
# The title of each section, and the modules that define its objects.
SECTIONS = {
    "Priors": ("interfaces.prior", "priors"),
    "Laws": ("laws",),
    "Operators": ("operators",),
    "Problems and likelihoods": ("problem", "likelihoods"),
    "Gold standard": ("mcmc", "gibbs", "interfaces.kernel", "priors.levy.kernels"),
    "Denoisers": ("diffusion", "denoisers", "interfaces.denoising"),
    "Sampling": ("samplers.base", "samplers.run", "diffusion.schedule", "diffusion.reverse", "likelihoods.linear"),
    "Samplers and estimators": ("samplers", "estimators"),
    "Metrics and tuning": ("evaluate", "metrics", "tuning"),
    "Traces": ("tracing",),
    "PyTorch": ("torch",),
    "Checks": ("testing",),
    "Jobs and hosts": ("pipeline", "parallel"),
}
SECTION_INTRODUCTIONS = {"Samplers and estimators": inspect.getdoc(lj.samplers)}
# Users construct these. Any other class that documents attributes and no arguments is a result.
INPUT_RECORDS = (lj.metrics.Truth, learned.Training, interfaces.SweepCounts)
_SPECIAL_METHODS = ("__call__", "__matmul__")


@dataclass
class Definition:
    """A public function, class, method or property, with its parsed docstring.

    Attributes:
        name: The name by which a user refers to it.
        kind: "function", "method", "property" or "class", with any qualifier, such as "abstract class".
        signature: Its signature without annotations, or None if a user does not call it.
        docstring: The sections of its docstring.
        base: The name of the nearest public base of a class.
        members: The methods and properties of a class, except those that a public base documents.
    """

    name: str
    kind: str
    signature: inspect.Signature | None
    docstring: list[griffe.DocstringSection]
    base: str | None = None
    members: list["Definition"] = field(default_factory=list)


@functools.cache
def find_public_objects() -> dict[object, str]:
    """Return the name of each public function and class."""
    names: dict[object, str] = {}
    for prefix, module in PUBLIC_MODULES.items():
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                names.setdefault(value, f"{prefix}.{name}")
    return names | {value: f"{prefix}.{value.__name__}" for prefix, group in OTHER_OBJECTS.items() for value in group}


def parse_docstring(text: str | None) -> list[griffe.DocstringSection]:
    """Split a Google-style docstring into its sections."""
    options = {"warnings": False, "returns_multiple_items": False, "returns_named_value": False}
    return griffe.Docstring(text).parse("google", **options) if text else []


def get_signature(function: object) -> inspect.Signature:
    """Return the signature of `function` without annotations, `self` or `cls`."""
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature(
        [item.replace(annotation=item.empty) for item in parameters if item.name not in ("self", "cls")]
    )


def find_public_bases(cls: type) -> list[type]:
    """Return the public base classes of `cls`, nearest first."""
    return [base for base in cls.__mro__[1:] if base in find_public_objects()]


def find_attribute_names(cls: type) -> set[str]:
    """Return the names in the Attributes section of the docstring of `cls`."""
    sections = parse_docstring(cls.__doc__)
    return {item.name for section in sections if section.kind == "attributes" for item in section.value}


def find_members(cls: type) -> Iterator[Definition]:
    """Yield the public methods and properties of `cls` in source order, except those of its public bases."""
    inherited = {name for base in find_public_bases(cls) for name in (*dir(base), *find_attribute_names(base))}
    owners = [owner for owner in reversed(cls.__mro__) if owner.__module__.startswith("levyjax")]
    for name in dict.fromkeys(name for owner in owners for name in vars(owner)):
        if name in inherited or (name.startswith("_") and name not in _SPECIAL_METHODS):
            continue
        value = getattr(cls, name, None)
        qualifier = "abstract " if getattr(value, "__isabstractmethod__", False) else ""
        if isinstance(value, property | functools.cached_property):
            yield Definition(name, f"{qualifier}property", None, parse_docstring(value.__doc__))
        elif inspect.isfunction(value) or inspect.ismethod(value):
            kind = "class method" if inspect.ismethod(value) else f"{qualifier}method"
            yield Definition(name, kind, get_signature(value), parse_docstring(value.__doc__))


def build_definition(value: object, name: str) -> Definition:
    """Describe the public function or class `value`."""
    docstring = parse_docstring(value.__doc__)
    if not inspect.isclass(value):
        return Definition(name, "function", get_signature(value), docstring)
    has_only_attributes = find_attribute_names(value) and all(section.kind != "parameters" for section in docstring)
    is_result = has_only_attributes and value not in INPUT_RECORDS
    return Definition(
        name,
        "abstract class" if inspect.isabstract(value) else "class",
        None if inspect.isabstract(value) or is_result or issubclass(value, Exception) else get_signature(value),
        docstring,
        next((find_public_objects()[base] for base in find_public_bases(value)), None),
        list(find_members(value)),
    )


def build_sections() -> dict[str, list[Definition]]:
    """Group the public definitions by the longest prefix of their module in `SECTIONS`, base classes first."""
    titles = {f"levyjax.{prefix}": title for title, prefixes in SECTIONS.items() for prefix in prefixes}
    sections: dict[str, list[Definition]] = {title: [] for title in SECTIONS}
    for value, name in find_public_objects().items():
        prefix = max((prefix for prefix in titles if value.__module__.startswith(prefix)), key=len)
        sections[titles[prefix]].append(build_definition(value, name))
    for definitions in sections.values():
        definitions.sort(key=lambda definition: (definition.kind != "abstract class", definition.kind != "function"))
    return sections


def format_signature(definition: Definition, max_width: int | None = None) -> str:
    """Format a call of `definition`, with the parameters on their own line if it exceeds `max_width` characters."""
    if definition.signature is None:
        return definition.name
    parameters = [
        item.replace(default=float(f"{item.default:.6g}")) if isinstance(item.default, float) else item
        for item in definition.signature.parameters.values()
    ]
    text = re.sub(r"<(?:class|function) '?([\w.]+)[^>]*>", r"\1", str(inspect.Signature(parameters)))
    if max_width is not None and len(definition.name + text) > max_width:
        text = f"(\n    {text[1:-1]}\n)"
    return definition.name + text


def escape_markdown(text: str) -> str:
    """Escape the characters outside code that GitHub would read as emphasis or HTML."""
    pattern = r"(?P<code>`[^`]*`|^ {4}.*)|\*|<(?=\w)"
    return re.sub(pattern, lambda match: match["code"] or f"\\{match[0]}", text, flags=re.MULTILINE)


def format_anchor(heading: str) -> str:
    """Return the anchor that GitHub generates for `heading`."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def render_reference() -> str:
    """Return the text of docs/api.md."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(OUTPUT_PATH.parent),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"signature": format_signature, "markdown": escape_markdown, "anchor": format_anchor}
    text = environment.get_template("api.md.jinja").render(
        sections=build_sections(), introductions=SECTION_INTRODUCTIONS
    )
    return re.sub(r"\n{3,}", "\n\n", text).strip() + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_reference(), "utf-8")
