"""A session's settings as plain data, so that the engine of another environment can take them too."""

from __future__ import annotations

from typing import Any, NamedTuple

import onnxruntime as ort

DATA_FOLDER = "session.model_external_initializers_file_folder_path"


class SessionSetup(NamedTuple):
    attributes: dict[str, Any]
    """The attributes of SessionOptions. A member of an enumeration is given by its name."""
    config: dict[str, str]
    libraries: list[str]

    def as_options(self) -> Any:
        """Return SessionOptions with all but the libraries."""
        options = ort.SessionOptions()
        for name, value in self.attributes.items():
            members = getattr(getattr(options, name), "__members__", {})
            setattr(options, name, members.get(value, value))
        for key, entry in self.config.items():
            options.add_session_config_entry(key, entry)
        return options


def release_of(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in version.split(".")[:3] if number.isdecimal())
