"""The table of finding codes, which `explain`, the reference page, policies and the verdict all read.

A code is a module-level `Code` in `delivery_codes`, in `content_codes`, or in the file of the check that gives it.
"""

from collections import UserDict
from collections.abc import Iterable, Iterator
from importlib import import_module
from types import ModuleType

from bundlekit._findings import content_codes, delivery_codes
from bundlekit._findings.findings import Code

# Checks are plug-ins to this table. They are slow to import, so they are loaded only for a code that is not in it yet.
_CHECKS_REGISTRY = "bundlekit._audit.registry"


class _CodeTable(UserDict[str, Code]):
    def add(self, codes: Iterable[Code]) -> None:
        for code in codes:
            if self.data.setdefault(code.code, code) != code:
                raise ValueError(f"The finding code {code.code} is defined twice.")

    def _complete(self) -> dict[str, Code]:
        import_module(_CHECKS_REGISTRY)
        return self.data

    def __missing__(self, code: str) -> Code:
        return self._complete()[code]

    def __contains__(self, code: object) -> bool:
        return code in self.data or code in self._complete()

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete())

    def __len__(self) -> int:
        return len(self._complete())


def codes_in(module: ModuleType) -> list[Code]:
    return [value for value in vars(module).values() if isinstance(value, Code)]


CODES = _CodeTable()
CODES.add([*codes_in(delivery_codes), *codes_in(content_codes)])
