"""One file for each MXNet class or entry point. Importing this enters them all in the table."""

import importlib
import pkgutil

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
