"""One file for each MXNet class or entry point. Importing this enters them all in the table.

A wrapper names its logic through a package, as in `rebind.bind.bind`. That loads the module at the first call, so
importing MXNet does not wait for code that a program may never reach.
"""

import importlib
import pkgutil

for _file in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_file.name}")
