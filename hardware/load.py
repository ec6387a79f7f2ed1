"""Find and read device files."""

import tomllib
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from hardware.errors import InputError, suggest
from hardware.schema import FORMAT_VERSION, Device

SHIPPED = Path(__file__).parent / "devices"

DeviceLike = str | Path | Device


def shipped_names() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def load_device(device: DeviceLike) -> Device:
    """The device of a shipped name or in a TOML file. A `Device` is returned as it is."""
    return device if isinstance(device, Device) else _parse(device_text(device), str(device))


def device_text(device: DeviceLike) -> str:
    """The content of a device's file. It is empty for a `Device`, which has none."""
    if isinstance(device, Device):
        return ""
    path = _locate(device)
    content = path.read_bytes()
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the device file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _locate(device: str | Path) -> Path:
    if isinstance(device, str) and device.lower() in shipped_names():
        return SHIPPED / f"{device.lower()}.toml"
    path = Path(device).expanduser()
    if path.is_file():
        return path
    if path.suffix == ".toml" or len(path.parts) > 1:
        raise InputError(f"There is no device file {path}. Check the path, or take a name from `hwnas devices`.")
    raise InputError(f"There is no device {str(device)!r}. {suggest(str(device), shipped_names())}")


@lru_cache(maxsize=32)
def _parse(text: str, origin: str) -> Device:
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{origin} is not valid TOML: {error}. `hwnas devices generic --toml` shows a file.") from None
    version = data.get("format_version", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{origin} has format version {version}; this hwnas reads {FORMAT_VERSION}. Upgrade hwnas.")
    try:
        return Device.model_validate(data)
    except ValidationError as error:
        # A misspelt key is both unknown and missing, and the first says more.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise InputError(f"{origin}: {_explain(first['type'], first['loc'], first['msg'])}") from None


def _explain(kind: str, location: tuple[int | str, ...], message: str) -> str:
    key = ".".join(str(part) for part in location if part != "[key]")
    if kind == "extra_forbidden":
        return f"there is no key {key!r}. {suggest(str(location[-1]), _keys_beside(location))}"
    if kind == "missing":
        return f"{key} is missing. Add it; `hwnas devices generic --toml` shows a whole file."
    message = message.removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key}: " * bool(key) + message + "." * (message[-1] not in ".?")


def _keys_beside(location: tuple[int | str, ...]) -> list[str]:
    """The keys allowed in the table that holds `location`."""
    model: type[BaseModel] = Device
    for part in location[:-1]:
        if part in model.model_fields:
            model = _model_in(model.model_fields[str(part)].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if not get_args(annotation):
        return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    return next(filter(None, map(_model_in, get_args(annotation))), None)
