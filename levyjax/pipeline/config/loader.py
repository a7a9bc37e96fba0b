"""Hydra's config loader, over the bundled `conf/` and a user's directories."""

import itertools
import re
from pathlib import Path

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository, IConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import ConfigSearchPath, SearchPathQuery
from hydra.core.default_element import ResultDefault
from hydra.plugins.config_source import ConfigResult
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from levyjax.pipeline.config.images import select_variants

PRIMARY_CONFIG = "sweep"
USER_PROVIDER = "command-line"  # Labels the directory of `--config-dir` in the search path.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[2]
# A wheel has `conf/` inside the package, and a checkout has it beside the package.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "conf" if (_PACKAGE_DIRECTORY / "conf").is_dir() else _PACKAGE_DIRECTORY.parent / "conf"
)


def create_hydra(user_directory: str | None = None) -> Hydra:
    """Return a Hydra instance that searches the bundled configs and `user_directory`. `GlobalHydra` is not used.

    Raises:
        ValueError: If `user_directory` is not a directory.
    """
    version.setbase("1.3")
    search_path = create_config_search_path(str(CONFIG_DIRECTORY))
    if user_directory is not None:
        if not Path(user_directory).is_dir():
            raise ValueError(f"--config-dir must name a directory, but got {user_directory!r}.")
        url = f"file://{Path(user_directory).absolute()}"
        search_path.prepend(USER_PROVIDER, url, anchor=SearchPathQuery(provider="schema"))
    loader = _ImageAwareLoader(search_path)
    loader.repository = _CheckedRepository(search_path)
    return Hydra("levyjax", loader)


def load_yaml(path: Path) -> DictConfig:
    """Parse a config file.

    Raises:
        ValueError: If the file is not a YAML mapping in UTF-8. The message names the file and the cause.
    """
    try:
        with path.open(encoding="utf-8-sig") as file:
            config = OmegaConf.load(file)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not encoded in UTF-8: {error}. Save it as UTF-8.") from error
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, DictConfig):
        raise ValueError(f"{path} must hold `key: value` pairs, but holds a list.")
    if not config:
        raise ValueError(f"{path} must hold `key: value` pairs, but is empty.")
    _check_keys(path, OmegaConf.to_container(config))
    return config


def _find_package_directive(text: str) -> str:
    """Return the line `# @package ...` that precedes the content. Hydra ignores it after a comment or `---`."""
    header = itertools.takewhile(re.compile(r"\s*(#|---|%|$)").match, text.splitlines())
    return "\n".join(filter(re.compile(r"\s*#\s*@package\b").match, header))


def _check_keys(path: Path, value: object) -> None:
    """YAML reads `{weight:0.5}` as the key `weight:0.5` with a null value, which would select the default."""
    if isinstance(value, dict):
        for key, element in value.items():
            if element is None and any(separator in str(key) for separator in ":="):
                raise ValueError(f"{path} has the key {key!r} with no value. Write `key: value`, with a space.")
            _check_keys(path, element)


class _ImageAwareLoader(ConfigLoaderImpl):
    """Applies the `_image_` blocks before the overrides, so that those address the keys that take effect."""

    def _compose_config_from_defaults_list(self, defaults: list[ResultDefault], repo: IConfigRepository) -> DictConfig:
        # `repo` caches the files for this composition only, so they can be modified.
        loaded = [(default, repo.load_config(str(default.config_path))) for default in defaults]
        configs = [(default, file.config) for default, file in loaded if file and isinstance(file.config, DictConfig)]
        prior = next((config for default, config in reversed(configs) if default.override_key == "prior"), None)
        select_variants([config for _, config in configs], prior)
        return super()._compose_config_from_defaults_list(defaults, repo)


class _CheckedFileSource(FileConfigSource):
    """A directory of configs whose parse errors name the file."""

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        config = load_yaml(file)
        header = self._get_header_dict(_find_package_directive(file.read_text("utf-8-sig")))
        return ConfigResult(provider=self.provider, path=self.full_path(), config=config, header=header)


class _CheckedRepository(ConfigRepository):
    """Raises where Hydra would ignore a config because an earlier directory has one of the same name."""

    def initialize_sources(self, config_search_path: ConfigSearchPath) -> None:
        super().initialize_sources(config_search_path)
        self.sources = [
            _CheckedFileSource(source.provider, source.full_path()) if source.scheme() == "file" else source
            for source in self.sources
        ]

    def load_config(self, config_path: str) -> ConfigResult | None:
        sources = [source for source in self.sources if source.scheme() != "structured"]
        matches = [source for source in sources if source.is_config(config_path)]
        for shadowed in matches[1:]:
            if shadowed.load_config(config_path).config != matches[0].load_config(config_path).config:
                first, second = (
                    Path(source.path, source._normalize_file_name(config_path)) for source in (matches[0], shadowed)
                )
                raise ValueError(f"{second} has the same name as {first}, but other contents. Rename {second}.")
        return super().load_config(config_path)
