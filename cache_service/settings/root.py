"""The whole of the settings: a TOML file, overridden by CACHE_SERVICE_* variables."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    Field,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from cache_service.core.errors import SetupError
from cache_service.core.question import DEFAULT_TENANT
from cache_service.settings.backends import (
    BackendSettings,
    PriceSettings,
    ProxySettings,
    check_owners,
)
from cache_service.settings.limits import RouteSettings
from cache_service.settings.logs import LogSettings
from cache_service.settings.models import ModelSettings
from cache_service.settings.reading import ReadingSettings
from cache_service.settings.section import Location, Section
from cache_service.settings.storage import StorageSettings
from cache_service.settings.tenants import TenantSettings


class ServerSettings(Section):
    max_body_bytes: PositiveInt = 4 << 20
    stop_timeout: float = Field(25.0, ge=0, le=86_400)


class Settings(BaseSettings):
    """Everything in docs/settings.md. Keyword arguments take the place of the TOML file."""

    model_config = SettingsConfigDict(
        env_prefix="CACHE_SERVICE_",
        env_nested_delimiter="__",
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    tenants: dict[Annotated[str, Field(pattern=r"^\w[\w.-]{0,63}$")], TenantSettings] = Field(
        {}, validate_default=True
    )
    models: ModelSettings = ModelSettings()
    storage: StorageSettings = StorageSettings()
    server: ServerSettings = ServerSettings()
    logs: LogSettings = LogSettings()
    backends: dict[str, BackendSettings] = Field(default_factory=dict)
    prices: dict[str, PriceSettings] = Field(default_factory=dict)
    routes: dict[str, RouteSettings] = Field(default_factory=dict)
    proxy: ProxySettings = ProxySettings()
    policy_file: Location | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @field_validator("tenants")
    @classmethod
    def _at_least_one(cls, tenants: dict[str, TenantSettings]) -> dict[str, TenantSettings]:
        return tenants or {DEFAULT_TENANT: TenantSettings()}

    @field_validator("backends")
    @classmethod
    def _owners_are_apart(
        cls, backends: dict[str, BackendSettings], info: ValidationInfo
    ) -> dict[str, BackendSettings]:
        if "tenants" in info.data:
            check_owners(backends, info.data["tenants"])
        return backends

    @field_validator("routes")
    @classmethod
    def _fallbacks_exist(
        cls, routes: dict[str, RouteSettings], info: ValidationInfo
    ) -> dict[str, RouteSettings]:
        for name, route in routes.items():
            for fallback in route.fallback:
                if "backends" in info.data and fallback.backend not in info.data["backends"]:
                    raise ValueError(
                        f"{name} falls back on {fallback.backend!r}, not in [backends]"
                    )
        return routes

    @model_validator(mode="after")
    def _keys_are_distinct(self) -> Self:
        owners: dict[SecretStr, str] = {}
        for name, tenant in self.tenants.items():
            for key in tenant.keys:
                if key in owners:
                    raise ValueError(
                        f"tenants.{name} repeats a key of tenants.{owners[key]}; each must differ"
                    )
                owners[key] = name
        return self

    @model_validator(mode="after")
    def _referees_have_backends(self) -> Self:
        for name, tenant in self.tenants.items():
            backend = tenant.referee and self.backends.get(tenant.referee.backend)
            if tenant.referee and not (backend and backend.tenant in (None, name)):
                raise ValueError(
                    f"tenants.{name}.referee.backend must name one of [backends] that it may use"
                )
        return self

    def reading(self, tenant: str) -> ReadingSettings:
        """How the proxy reads this tenant's requests."""
        own = ((name, getattr(self.tenants[tenant], name)) for name in ReadingSettings.model_fields)
        overrides = {name: value for name, value in own if value is not None}
        return self.proxy.model_copy(update=overrides) if overrides else self.proxy

    @property
    def keyless(self) -> bool:
        """Whether there is only the tenant `default`, which has no key."""
        return set(self.tenants) == {DEFAULT_TENANT} and not self.tenants[DEFAULT_TENANT].keys

    def lookup_budget(self, tenant: str) -> float:
        own = self.tenants[tenant].lookup_budget
        return self.proxy.lookup_budget if own is None else own

    @property
    def policy_path(self) -> Path:
        return self.policy_file or self.storage.data_dir / "policy.json"


def load_settings(path: Path | None = None, *, data_dir: Path | None = None) -> Settings:
    """Read a TOML file and the environment. `data_dir` overrides both. Raises SetupError."""
    source = f"{path} or the environment" if path else "the environment"
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig")) if path else {}
        if reserved := [name for name in values if name.startswith("_")]:
            raise SetupError(f"Bad settings in {source}:\n  {reserved[0]}: is not a setting")
        settings = Settings(**values)
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SetupError(f"Cannot read the settings file {path} as UTF-8 TOML: {error}") from error
    except SettingsError as error:
        raise SetupError(f"Bad settings in the environment: {error}. Lists are JSON.") from None
    except ValidationError as error:
        problems = "".join(
            f"\n  {'.'.join(map(str, item['loc'])) or 'tenants'}: "
            + ("is not a setting" if item["type"] == "extra_forbidden" else item["msg"])
            for item in error.errors()
        )
        raise SetupError(f"Bad settings in {source}:{problems}") from None
    if data_dir is None:
        return settings
    storage = settings.storage.model_copy(update={"data_dir": Path(data_dir).expanduser()})
    return settings.model_copy(update={"storage": storage})
