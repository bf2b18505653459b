"""The table of finding codes, which `explain`, the reference page, policies and the verdict all read.

A code is a module-level `Code` in `delivery_codes`, in `content_codes`, or in the file of the check that gives it.
"""

import sys
from collections import UserDict
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType

from bundlekit._findings import content_codes, delivery_codes
from bundlekit._findings.findings import Code

# Checks are plug-ins to this table. They are slow to import, so they are loaded only for a code that is not in it yet.
_CHECKS_PACKAGE = "bundlekit._audit"
_CHECKS_REGISTRY = f"{_CHECKS_PACKAGE}.registry"


class _CodeTable(UserDict[str, Code]):
    def add_from(self, *modules: ModuleType) -> None:
        for module in modules:
            for value in list(vars(module).values()):
                if isinstance(value, Code) and self.data.setdefault(value.code, value) != value:
                    raise ValueError(f"{module.__name__} defines the finding code {value.code} a second time.")

    def _complete(self) -> dict[str, Code]:
        import_module(_CHECKS_REGISTRY)
        self.add_from(*(module for name, module in sorted(sys.modules.items()) if name.startswith(_CHECKS_PACKAGE)))
        return self.data

    def __missing__(self, code: str) -> Code:
        return self._complete()[code]

    def __contains__(self, code: object) -> bool:
        return code in self.data or code in self._complete()

    def __iter__(self) -> Iterator[str]:
        return iter(self._complete())

    def __len__(self) -> int:
        return len(self._complete())


CODES = _CodeTable()
CODES.add_from(delivery_codes, content_codes)
