"""Text, YAML, JSON and XML from strangers: bounded in size, and parsed without running or expanding anything."""

import json
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import yaml
from defusedxml import DefusedXmlException, ElementTree

from hardware.errors import InputError

MIB = 2**20
MAX_YAML_BYTES = 1 * MIB
MAX_XML_BYTES = 16 * MIB
MAX_TEXT_BYTES = 256 * MIB
MAX_JSON_BYTES = 2048 * MIB
MAX_YAML_ALIASES = 16
MAX_YAML_DEPTH = 32


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    # A pipe or a device would pass the size check and then never end.
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > limit_bytes:
        raise InputError(f"{path} is larger than the limit of {limit_bytes // MIB} MiB for its kind. Make it smaller.")
    return path.read_bytes()


def read_text(path: Path, limit_bytes: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark."""
    data = read_bytes(path, limit_bytes)
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_yaml(path: Path) -> Any:
    """Every scalar stays a string, so that classes named `no` or `007` keep their names."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        _refuse_yaml_tricks(text, path)
        return yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not valid YAML ({error.problem}). Correct that line.") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError(f"{path} holds characters that YAML forbids. Save it as plain UTF-8 text.") from None


def _refuse_yaml_tricks(text: str, path: Path) -> None:
    aliases = depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        aliases += isinstance(event, yaml.AliasEvent)
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if aliases > MAX_YAML_ALIASES:
            cause = f"more than {MAX_YAML_ALIASES} YAML aliases"
        elif depth > MAX_YAML_DEPTH:
            cause = f"more than {MAX_YAML_DEPTH} levels of nesting"
        elif "python/" in (getattr(event, "tag", None) or ""):
            cause = "Python tags"
        else:
            continue
        line = event.start_mark.line + 1 if event.start_mark else 1
        raise InputError(f"{path}, line {line}: {cause} are refused. Write the values out.")


def read_json(path: Path) -> Any:
    text = read_text(path, MAX_JSON_BYTES)
    try:
        # Outlines are most of a COCO file, and only their boxes are needed.
        return json.loads(text, object_hook=_without_outline)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Export it again.") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path} is nested too deeply or holds an endless number. Export it again.") from None


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    if record.get("bbox"):
        record.pop("segmentation", None)
    return record


def read_xml(path: Path) -> Element:
    data = read_bytes(path, MAX_XML_BYTES)
    try:
        return ElementTree.fromstring(data)
    except DefusedXmlException:
        raise InputError(f"{path} declares XML entities, which are refused. Remove its DOCTYPE.") from None
    except ParseError as error:
        raise InputError(f"{path}: not valid XML ({error}). Correct that line, and save it as UTF-8.") from None
    except (LookupError, ValueError):
        raise InputError(f"{path} declares an encoding that cannot be read. Save it as UTF-8.") from None
