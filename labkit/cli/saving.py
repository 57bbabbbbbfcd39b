"""A papermill engine that saves a running notebook now and then, and not twice for each cell.

Each save validates and writes the whole notebook, with all its pictures so far.
"""

import time
from typing import Any

from papermill.engines import NBClientEngine, papermill_engines

ENGINE = "labkit"
_SECONDS_BETWEEN_SAVES = 5


class _SparingEngine(NBClientEngine):
    @classmethod
    def execute_managed_notebook(cls, manager: Any, *args: Any, **options: Any) -> Any:
        save, saved = manager.save, time.monotonic()

        def save_if_due() -> None:
            nonlocal saved
            if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                save()
                saved = time.monotonic()

        manager.save = save_if_due
        try:
            return super().execute_managed_notebook(manager, *args, **options)
        finally:
            manager.save = save  # for the last one, which papermill makes however the run ended


papermill_engines.register(ENGINE, _SparingEngine)
