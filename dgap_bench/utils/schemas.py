"""The base of the stored JSON documents, and the patterns of valid names and audio suffixes."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field

from dgap_bench.utils.errors import convert_validation_error
from dgap_bench.utils.io import read_text, write_text

AUDIO_SUFFIX = re.compile(r"\.(wave?|flac|mp3|og[ga]|opus|m4a)$", re.IGNORECASE)
# Every suffix that is read, also in a chain such as ".mp4.flac". An id may end in one that AUDIO_SUFFIX lacks.
MEDIA_SUFFIX = re.compile(
    r"(\.(wave?|w64|rf64|flac|mp3|og[ga]|opus|m4[abv]|mp4|mov|3gpp?|3g2|web[ma]|mk[av]|aac|amr|awb|aif[fc]?|caf|au|snd"
    r"|sph|nist))+$",
    re.IGNORECASE,
)
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}$"
NAME_RULE = "a name is up to 64 letters, digits and the characters _ . + -, and starts with a letter or digit"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]


def make_version_validator(max_version: int) -> AfterValidator:
    """Return a validator that accepts the format versions from 1 to `max_version`."""

    def check_version(version: int) -> int:
        if not 1 <= version <= max_version:
            raise ValueError(f"this release reads versions up to {max_version}; upgrade dgap-bench")
        return version

    return AfterValidator(check_version)


class Record(BaseModel, extra="forbid", allow_inf_nan=False, defer_build=True):
    """A JSON document that rejects unknown keys, NaN and infinity."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Parse the file `path`. Raise `UserError` if it is unreadable or invalid."""
        with convert_validation_error(path):
            return cls.model_validate_json(read_text(path))

    @property
    def json_text(self) -> str:
        """The text that `write` stores."""
        return self.model_dump_json(indent=1) + "\n"

    def write(self, path: Path) -> None:
        """Write this document to `path` atomically."""
        write_text(path, self.json_text)
