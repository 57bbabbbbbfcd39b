"""A kernel manager whose client cannot sleep through a cell's reply.

For an `Output` widget, nbclient writes to the socket that it is waiting on. That can swallow the
socket's wake-up, and the reply then lies unread until the cell's time-out.
"""

import math
import time
from typing import Any

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.manager import AsyncKernelManager
from traitlets import Type


class _WakefulChannel(AsyncZMQSocketChannel):
    async def get_msg(self, timeout: float | None = None) -> dict[str, Any]:  # type: ignore[override]
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while time.monotonic() < deadline and not await self.socket.poll(50):
            pass
        return await super().get_msg(0)


class _WakefulClient(AsyncKernelClient):
    shell_channel_class = Type(_WakefulChannel)


class WakefulManager(AsyncKernelManager):
    client_factory = Type(_WakefulClient)
