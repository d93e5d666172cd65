"""Collision meshes become boxes, so that a policy or a log carries its whole robot with it."""

import os
import tempfile
import xml.etree.ElementTree as ET
from itertools import product
from pathlib import Path
from xml.sax.saxutils import quoteattr

import numpy as np

from controller.urdf import Urdf, numbers, origin_of, words
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.bullet import bullet, silenced
from sim.importer.draft import Draft
from sim.importer.source import Packages

MESH_FORMATS = (".stl", ".obj", ".dae")
CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))


def replace_meshes(draft: Draft, packages: Packages, skip_missing: bool) -> None:
    """A visual mesh keeps its file, by a path from the repaired URDF. Only pictures need it."""
    boxed = []
    bounds: dict[Path, Array | None] = {}
    for name, link in draft.urdf.links.items():
        for shape in [*link.findall("visual"), *link.findall("collision")]:
            if (mesh := shape.find("geometry/mesh")) is None:
                continue
            reference = mesh.get("filename", "")
            tried = packages.candidates(reference)
            path = next((p for p in tried if os.path.isfile(p) and p.suffix.lower() in MESH_FORMATS), None)  # noqa: PTH113
            if path and shape.tag == "visual":
                mesh.set("filename", os.path.relpath(path, draft.path.parent.resolve()))
                continue
            if path and path not in bounds:
                bounds[path] = _mesh_bounds(path)
            if path and (box := bounds[path]) is not None:
                _become_box(shape, mesh, box, f"link {name}")
                boxed.append(name)
                continue
            if shape.tag == "collision" and not skip_missing:
                raise Refusal(
                    f"link {name}: found no STL, OBJ or DAE mesh that can be read for {reference}. Tried "
                    f"{', '.join(map(str, tried))}. Pass --package NAME=FOLDER, or --skip-missing-meshes"
                )
            link.remove(shape)
            draft.note([name], f"the {shape.tag} mesh {Path(reference).name} is missing, and left out")
    draft.note(boxed, "each collision mesh became the box around it")


def corners(urdf: Urdf, link: str) -> Array:
    """Return the corners of a box around each of a link's collision shapes, or else its visual ones."""
    owner = f"link {link}"
    found: list[Array] = [np.zeros((0, 3))]
    for shape in urdf.links[link].findall("collision") or urdf.links[link].findall("visual"):
        size = numbers(shape, "geometry/box", "size", "0 0 0", owner)
        size += 2 * numbers(shape, "geometry/sphere", "radius", "0", owner)
        for rod in ("geometry/cylinder", "geometry/capsule"):
            size[:2] += 2 * numbers(shape, rod, "radius", "0", owner)
            size[2:] += numbers(shape, rod, "length", "0", owner)
        if size.any():
            found.append(moved(CORNERS * size, origin_of(shape, owner)))
    return np.concatenate(found)


def moved(points: Array, frame: Array) -> Array:
    placed: Array = points @ frame[:3, :3].T + frame[:3, 3]
    return placed


def _become_box(shape: ET.Element, mesh: ET.Element, bounds: Array, owner: str) -> None:
    bounds = bounds * numbers(shape, "geometry/mesh", "scale", "1 1 1", owner)
    centre = moved(bounds.mean(0), origin_of(shape, owner))
    turn = numbers(shape, "origin", "rpy", "0 0 0", owner)
    mesh.tag, mesh.attrib = "box", {"size": words(np.ptp(bounds, axis=0))}
    shape[:] = [ET.Element("origin", xyz=words(centre), rpy=words(turn)), *shape.findall("geometry")]


def _mesh_bounds(path: Path) -> Array | None:
    """Return a mesh's lowest and highest corner, or None if it cannot be read."""
    with tempfile.TemporaryDirectory() as folder, silenced():
        holder = Path(folder, "mesh.urdf")
        geometry = f"<geometry><mesh filename={quoteattr(str(path))}/></geometry>"
        holder.write_text(
            f'<robot name="m"><link name="m"><collision>{geometry}</collision></link></robot>', "utf-8"
        )
        client = bullet.connect(bullet.DIRECT)
        try:
            bullet.setPhysicsEngineParameter(enableFileCaching=0, physicsClientId=client)
            body = bullet.loadURDF(str(holder), physicsClientId=client)
            vertices = np.array(bullet.getMeshData(body, physicsClientId=client)[1])
        except bullet.error:
            return None
        finally:
            bullet.disconnect(client)
    return np.array([vertices.min(0), vertices.max(0)]) if len(vertices) else None
