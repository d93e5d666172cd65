"""Mending masses and inertias that no body can have. Those that are possible stay as they are."""

import xml.etree.ElementTree as ET

import numpy as np

from controller.urdf import numbers, words
from firmware_bridge.errors import Refusal
from firmware_bridge.motors import Array
from sim.importer.draft import Draft
from sim.importer.shapes import corners

DENSITY = 500.0
"""In kg/m^3 of the box around a link: printed parts and motors, with air between them."""
LEAST_SIZE = 0.01
MARKER_KG = 1e-5
"""Exporters give a mere frame a token mass, below this."""
KEYS = ("ixx", "iyy", "izz", "ixy", "ixz", "iyz")


def repair_inertia(draft: Draft) -> None:
    urdf = draft.urdf
    if sum(map(urdf.mass, urdf.links)) < MARKER_KG * len(urdf.links):
        _weigh_by_size(draft)
    estimated, straightened = [], []
    for name, link in urdf.links.items():
        if (inertial := link.find("inertial")) is None or not (mass := urdf.mass(name)):
            continue
        values = np.concatenate([numbers(link, "inertial/inertia", key, "0") for key in KEYS])
        if (values[:3] <= 0).any():
            squares = np.square(_size(corners(urdf, name)))
            values[:3] = np.where(values[:3] > 0, values[:3], mass * (squares.sum() - squares) / 12)
            estimated += [name] * (mass > MARKER_KG)
        moments = np.linalg.eigvalsh(values[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]])
        # PyBullet would take such a tensor for no inertia at all.
        if values[3:].any() and moments[0] + moments[1] < moments[2]:
            values[3:] = 0
            straightened.append(name)
        tensor = ET.Element("inertia", dict(zip(KEYS, words(values).split(), strict=True)))
        inertial[:] = [*(child for child in inertial if child.tag != "inertia"), tensor]
    draft.note(estimated, "the inertia is 0 or absent, so it is that of a box of the link's mass and size")
    draft.note(straightened, "no body has the inertia given, so its products were dropped")


def _weigh_by_size(draft: Draft) -> None:
    shaped = {name: points for name in draft.urdf.links if len(points := corners(draft.urdf, name))}
    if not shaped:
        raise Refusal("the URDF has neither masses nor shapes to guess them from: give its links <inertial>")
    for name, points in shaped.items():
        link, inertial = draft.urdf.links[name], ET.Element("inertial")
        ET.SubElement(inertial, "origin", xyz=words((points.min(0) + points.max(0)) / 2))
        ET.SubElement(inertial, "mass", value=words([DENSITY * _size(points).prod()]))
        link[:] = [*(child for child in link if child.tag != "inertial"), inertial]
    draft.note(
        list(shaped), f"the URDF has no masses, so they are guessed at {DENSITY:g} kg/m^3: add <inertial>"
    )


def _size(points: Array) -> Array:
    return np.maximum(np.ptp(points, axis=0) if len(points) else np.zeros(3), LEAST_SIZE)
