"""The units of the OME schema 2016-06. Unlike those in people's tables, they are case-sensitive."""

_EXPONENTS = {"Y": 24, "Z": 21, "E": 18, "P": 15, "T": 12, "G": 9, "M": 6, "k": 3, "h": 2, "da": 1, "": 0}
_EXPONENTS |= {"d": -1, "c": -2, "m": -3, "µ": -6, "n": -9, "p": -12, "f": -15, "a": -18, "z": -21, "y": -24}
_EXPONENTS |= {"μ": -6, "u": -6}  # not in the schema, but written in place of the micro sign
_INCH = 0.0254

# "pixel" and "reference frame" have no physical size.
METRES = {f"{prefix}m": 10.0**exponent for prefix, exponent in _EXPONENTS.items()}
METRES |= {"\N{LATIN CAPITAL LETTER A WITH RING ABOVE}": 1e-10, "\N{ANGSTROM SIGN}": 1e-10}
METRES |= {"thou": _INCH / 1000, "pt": _INCH / 72, "li": _INCH / 12, "in": _INCH, "ft": 12 * _INCH, "yd": 36 * _INCH}
METRES |= {"mi": 63_360 * _INCH, "ua": 149_597_870_700.0, "ly": 9.4607304725808e15, "pc": 3.0856775814913673e16}

SECONDS = {f"{prefix}s": 10.0**exponent for prefix, exponent in _EXPONENTS.items()}
SECONDS |= {"min": 60.0, "h": 3600.0, "d": 86_400.0}
