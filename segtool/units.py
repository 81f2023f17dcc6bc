"""The units of length that files and options use."""

METERS_PER_UNIT = {
    "m": 1,
    "cm": 1e-2,
    "mm": 1e-3,
    "µm": 1e-6,
    "nm": 1e-9,
    "Å": 1e-10,
    "pm": 1e-12,
    "km": 1e3,
    "in": 0.0254,
}
_UNIT_ALIASES = {
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), "µm"),
    **dict.fromkeys(("å", "\\u00c5", "angstrom"), "Å"),
    **dict.fromkeys(("inch", "inches"), "in"),
    **dict.fromkeys(("meter", "metre"), "m"),
    **dict.fromkeys(("nanometer", "nanometre"), "nm"),
    **dict.fromkeys(("millimeter", "millimetre"), "mm"),
}


def normalize_unit(name: str) -> str:
    return _UNIT_ALIASES.get(str(name).lower(), name)
