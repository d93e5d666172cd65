"""Reading URDF and xacro, and finding the files that they name, without ROS."""

import xml.etree.ElementTree as ET
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any
from unittest.mock import patch

from controller.robot_file import MAX_URDF_MB
from controller.urdf import Urdf, needs_xacro, parse_xml
from controller.validation import read_limited
from firmware_bridge.errors import Refusal

SCHEME = "package://"
LEVELS_SEARCHED = 4
MAX_MACRO_CALLS = 20_000


class Packages:
    """Looks where the user said, then in and beside the folders above the URDF."""

    def __init__(self, source: Path, given: Mapping[str, str | Path]) -> None:
        self._above = list(source.resolve().parents)[:LEVELS_SEARCHED]
        self._named: dict[str, Path] = {}
        for folder in self._above:
            for manifest in (folder / "package.xml", *sorted(folder.glob("*/package.xml"))):
                with suppress(OSError, ET.ParseError):
                    self._named.setdefault(ET.parse(manifest).findtext("name", "").strip(), manifest.parent)
        self._given = {name: Path(folder).resolve() for name, folder in given.items()}

    def folders(self, package: str) -> list[Path]:
        """Return where a package may be, likeliest first."""
        if package in self._given:
            return [self._given[package]]
        declared = [self._named[package]] if package in self._named else []
        return declared + [folder / package for folder in self._above]

    def candidates(self, reference: str) -> list[Path]:
        reference = reference.strip().replace("\\", "/").removeprefix("file://")
        if not reference.startswith(SCHEME):
            return list(dict.fromkeys(folder / reference for folder in self._above[:2]))
        package, _, inside = reference.removeprefix(SCHEME).partition("/")
        # The last two serve a package that was copied without its package.xml.
        folders = self.folders(package) + ([] if package in self._given else self._above[:2])
        return list(dict.fromkeys(folder / inside for folder in folders))


def read_source(path: Path, packages: Packages, arguments: Mapping[str, str]) -> Urdf:
    content = read_limited(path, MAX_URDF_MB, "URDF")
    try:
        root = parse_xml(content)
        if needs_xacro(root):
            root = parse_xml(_expanded(path, content, packages, arguments))
        # What is meant for Gazebo or ros2_control may name files, and is of no use here.
        root[:] = [child for child in root if child.tag in ("link", "joint", "material")]
        for material in root.iter("material"):
            material[:] = material.findall("color")
        return Urdf(ET.tostring(root))
    except Refusal as refusal:
        raise Refusal(f"{path}: {refusal}") from None


def _expanded(path: Path, content: bytes, packages: Packages, arguments: Mapping[str, str]) -> bytes:
    xacro: Any = import_module("xacro")
    substitution_args: Any = import_module("xacro.substitution_args")

    unfound: list[str] = []
    call_macro, calls_left = xacro.handle_macro_call, iter(range(MAX_MACRO_CALLS))

    def find(package: str) -> str:
        """A package that only a plugin or a visual needs may be absent."""
        for folder in filter(Path.is_dir, packages.folders(package)):
            return str(folder)
        unfound.append(package)
        return SCHEME + package

    def counted(node: Any, *tables: Any) -> Any:
        if node.tagName.startswith("xacro:") and next(calls_left, None) is None:
            raise Refusal(f"it calls more than the limit of {MAX_MACRO_CALLS} macros")
        return call_macro(node, *tables)

    # xacro asks ROS where a package is, and offers no other way to tell it.
    with (
        patch.object(substitution_args, "_eval_find", find),
        patch.dict(substitution_args._eval_dict, find=find),
        patch.object(xacro, "handle_macro_call", counted),
    ):
        try:
            xacro.init_stacks(str(path.resolve()))
            document = xacro.parse(BytesIO(content.lstrip()))
            xacro.process_doc(document, mappings=dict(arguments))
        except Exception as error:  # A macro's expression can raise anything.
            remedies = "".join(_remedies(str(error), unfound, packages))
            raise Refusal(f"xacro cannot expand it: {' '.join(str(error).split())}{remedies}") from None
    expanded: bytes = document.toxml().encode()
    if len(expanded) > MAX_URDF_MB * 2**20:
        raise Refusal(f"it expands to more than the limit of {MAX_URDF_MB} MB for a URDF")
    return expanded


def _remedies(error: str, unfound: list[str], packages: Packages) -> Iterator[str]:
    for package in dict.fromkeys(unfound):
        tried = ", ".join(map(str, packages.folders(package)))
        yield f". Package {package} is not at {tried}: pass --package {package}=FOLDER"
    if "Undefined substitution argument" in error:
        yield ". Pass it with --arg NAME=VALUE"
