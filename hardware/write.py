"""Write device files."""

from typing import Any

import tomlkit

from hardware.schema import FORMAT_VERSION, Constant, Device


def device_toml(device: Device, template: str = "") -> str:
    """The text of a device's file.

    `template` is the file that `device` was fitted from. Only its name, free constants and calibration are replaced,
    so its comments and layout survive.
    """
    data = device.model_dump(mode="json", exclude_defaults=True)
    document: Any = tomlkit.parse(
        template or tomlkit.dumps({"format_version": FORMAT_VERSION} | data | {"constants": {}})
    )
    document["name"] = device.name
    for name, constant in device.constants.items():
        if constant.bounds or not template:
            document["constants"][name] = _one_line(constant)
    if device.calibration:
        document["calibration"] = data["calibration"]
    return tomlkit.dumps(document)


def _one_line(constant: Constant) -> Any:
    fields = {"value": constant.value, "basis": constant.basis} | constant.model_dump(
        mode="json", exclude_defaults=True
    )
    return tomlkit.value("{ " + ", ".join(f"{key} = {tomlkit.item(v).as_string()}" for key, v in fields.items()) + " }")
