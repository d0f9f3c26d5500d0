"""A pattern for paths, such as src/**/*.py, in any letter case."""

import fnmatch
import re
from pathlib import PurePath


class NamePattern:
    def __init__(self, pattern: str) -> None:
        self.last = PurePath(pattern).name
        self._pattern = pattern.lower()
        self._parts = PurePath(self._pattern).parts
        if pattern.endswith("**"):
            self._pattern += "/*"
        last = PurePath(self._pattern.rpartition("**/")[2]).name
        self._fits_name = re.compile(fnmatch.translate(last or "*")).match

    def fits(self, path: str) -> bool:
        return _is_like(PurePath(path.lower()), self._pattern)

    def names(self, name: str) -> bool:
        """Whether it spells out the name of this file or folder."""
        return name.lower() in self._parts

    def among(self, folder: str, names: list[str]) -> list[str]:
        """Those in one folder that fit. They share the rest of their path, so it is tried once."""
        names = [name for name in names if self._fits_name(name.lower())]
        if names and self.fits(f"{folder}/{names[0]}"):
            return names
        return []


def _is_like(path: PurePath, pattern: str) -> bool:
    """`match` alone takes ** for exactly one folder, and not for any number of them."""
    above, _, below = pattern.rpartition("**/")
    if (depth := len(PurePath(below).parts)) and not path.match(below):
        return False
    return not above or any(_is_like(folder, above) for folder in path.parents[max(0, depth - 1) :])
