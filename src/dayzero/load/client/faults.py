"""Ends a batch when one of the client's own callbacks raises an error.

The event loop would only log it. The requests would then wait for the idle timeout, and blame the server.
This does not cover reading over TLS: there, the loop closes the connection, and its request fails.
"""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def raising_faults_of_callbacks(work: Awaitable[_Result]) -> _Result:
    task = asyncio.ensure_future(work)
    faults: list[BaseException] = []

    def on_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if "handle" in context:
            faults.append(context["exception"])
            task.cancel()
        else:  # the error of a connection, which fails its request
            loop.default_exception_handler(context)

    asyncio.get_running_loop().set_exception_handler(on_error)
    try:
        result = await task
    except asyncio.CancelledError:
        if not faults:
            raise
    if faults:
        raise faults[0]
    return result
