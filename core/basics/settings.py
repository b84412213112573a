"""The operator's settings, from `KNOWLAB_*` environment variables."""

from pathlib import Path
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    SerializationInfo,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from knowlab.core.basics.home import home

Precision = Literal["float32", "bfloat16", "float16"]


class WriterSettings(BaseModel):
    """An OpenAI-compatible endpoint, or with no `base_url`, a model run by transformers."""

    model_config = ConfigDict(extra="forbid")

    model: str
    base_url: str | None = None
    api_key: SecretStr | None = None
    concurrency: int = Field(8, ge=1)
    reasoning_tokens: int = Field(4096, ge=0)
    """Room for thought beyond the reply's own, for a model that turns out to reason."""
    reasoning_effort: str | None = None
    """Passed to an endpoint. Its models differ in the values that they take."""
    precision: Precision | None = None
    """Of a local model. None is bfloat16 on a GPU that has it, and otherwise float32."""

    @field_serializer("api_key")
    def _shown_only_to_jobs(self, key: SecretStr | None, info: SerializationInfo) -> str | None:
        return key.get_secret_value() if key and info.context == "with secrets" else None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="KNOWLAB_", env_ignore_empty=True, hide_input_in_errors=True
    )

    home: Path = Field(default_factory=home)
    database_url: str = ""
    redis_url: str | None = None
    s3_bucket: str | None = None
    admin_token: SecretStr | None = None
    webhook_url: str | None = None
    requests_per_second: float = Field(200, gt=0)

    model_folder: Path | None = None
    writers: dict[str, WriterSettings] = {}
    wikis: dict[str, str] = {"wikipedia": "https://en.wikipedia.org/w/api.php"}
    wiki_contact: str = ""
    max_model_gb: float = Field(100, gt=0)
    revision_disk_gb: float = Field(60, gt=0)

    cpu_threads: int | None = Field(None, ge=0)
    jobs_per_gpu: int = Field(1, ge=1)
    poll_seconds: float = Field(2, gt=0)
    lease_seconds: float = Field(30, ge=2)
    outage_seconds: float = Field(600, gt=0)
    stall_seconds: float = Field(1800, gt=0)
    stop_grace_seconds: float = Field(120, gt=0)
    min_run_seconds: float = Field(600, ge=0)

    @field_validator("home", "model_folder")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @model_validator(mode="after")
    def _embedded_by_default(self) -> Self:
        self.database_url = self.database_url or self.embedded_database_url
        return self

    @property
    def embedded_database_url(self) -> str:
        return f"sqlite:///{self.home / 'knowlab.db'}"

    def without_lab(self) -> Self:
        """This host's own settings, with none of a lab's servers or its token."""
        unset = dict.fromkeys(("redis_url", "s3_bucket", "admin_token", "webhook_url"))
        return self.model_copy(update=unset | {"database_url": self.embedded_database_url})
