"""Contours of single objects, as complex numbers, with the long axis along the real axis."""

import numpy as np
from numpy.random import Generator

_ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
_CIRCLE = np.exp(1j * _ANGLES)
_ORDERS = np.arange(2, 9)
_HARMONICS = np.exp(1j * _ORDERS[:, None] * _ANGLES) / _ORDERS[:, None] ** 1.3
_AXIS = np.cos(np.linspace(0, np.pi, 32))


def _perturb_circle(rng: Generator, roughness: float) -> np.ndarray:
    coefficients = rng.normal(0, roughness, 2 * len(_ORDERS)).view(complex)
    return _CIRCLE * np.exp((coefficients @ _HARMONICS).real)


def _stretch_contour(contour: np.ndarray, aspect: float) -> np.ndarray:
    return contour.real * aspect + 1j * contour.imag


def _build_tube(centerline: np.ndarray, half_width: np.ndarray) -> np.ndarray:
    tangent = np.gradient(centerline)
    offset = 1j * half_width * tangent / np.abs(tangent)
    return np.concatenate([centerline + offset, (centerline - offset)[::-1]])


def _sample_disc(rng: Generator, irregularity: float) -> np.ndarray:
    return _stretch_contour(_CIRCLE, 1 + 0.15 * irregularity * rng.random())


def _sample_ellipse(rng: Generator, irregularity: float) -> np.ndarray:
    return _stretch_contour(_perturb_circle(rng, 0.08 * irregularity), 1.05 + 1.5 * irregularity * rng.random())


def _sample_blob(rng: Generator, irregularity: float) -> np.ndarray:
    return _stretch_contour(_perturb_circle(rng, 0.08 + 0.2 * irregularity), 1 + rng.exponential(0.7 * irregularity))


def _sample_polygon(rng: Generator, irregularity: float) -> np.ndarray:
    count = rng.integers(4, 9)
    angles = (np.arange(count) + rng.uniform(-0.45, 0.45, count) * irregularity) * 2 * np.pi / count
    return _stretch_contour(np.exp(1j * angles), 1 + 1.2 * irregularity * rng.random())


def _sample_rectangle(rng: Generator, irregularity: float) -> np.ndarray:
    return _stretch_contour(np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]), 1 + 5 * irregularity**2 * rng.random())


def _sample_rod(rng: Generator, irregularity: float) -> np.ndarray:
    half_length = (0.8 + 2.5 * irregularity) * rng.uniform(0.5, 1.5)
    contour = _CIRCLE + half_length * np.clip(8 * _CIRCLE.real, -1, 1)
    return contour + 1j * rng.normal(0, 0.02) * contour.real**2


def _sample_spindle(rng: Generator, irregularity: float) -> np.ndarray:
    half_length = rng.uniform(2, 3 + 5 * irregularity)
    centerline = half_length * (_AXIS + 1j * rng.normal(0, 0.15) * _AXIS**2)
    body = np.exp(-(((_AXIS - rng.uniform(-0.3, 0.3)) / rng.uniform(0.35, 0.7)) ** 2))
    return _build_tube(centerline, 0.15 + body)


def _sample_star(rng: Generator, irregularity: float) -> np.ndarray:
    count = rng.integers(2, 6)
    distances = np.abs(np.angle(_CIRCLE * np.exp(1j * rng.uniform(0, 2 * np.pi, (count, 1)))))
    lengths = rng.uniform(0.3, 1 + 2 * irregularity, (count, 1))
    protrusions = (lengths * np.exp(-distances / rng.uniform(0.12, 0.4, (count, 1)))).max(0)
    return _stretch_contour(_perturb_circle(rng, 0.15) * (1 + protrusions), rng.uniform(1, 1.8))


def _sample_worm(rng: Generator, irregularity: float) -> np.ndarray:
    half_length = rng.uniform(4, 7 + 8 * irregularity)
    bend = rng.uniform(0, 0.3) * np.sin(rng.uniform(1, 4) * _AXIS + rng.uniform(0, 2 * np.pi))
    return _build_tube(half_length * (_AXIS + 1j * bend), (1.001 - _AXIS**2) ** 0.3)


_SAMPLERS = {
    "disc": _sample_disc,
    "ellipse": _sample_ellipse,
    "blob": _sample_blob,
    "polygon": _sample_polygon,
    "rectangle": _sample_rectangle,
    "rod": _sample_rod,
    "spindle": _sample_spindle,
    "star": _sample_star,
    "worm": _sample_worm,
}


def sample_contour(rng: Generator, shape: str, irregularity: float) -> np.ndarray:
    """Return a contour of the type `shape` with an equivalent diameter of 1. `irregularity` is in [0, 1]."""
    contour = _SAMPLERS[shape](rng, irregularity)
    area = abs((contour[:-1].conj() @ contour[1:] + contour[-1].conj() * contour[0]).imag) / 2
    return contour / np.sqrt(4 * area / np.pi)
