"""JSON-RPC with an agent, one message a line, from a single task."""

import abc
import itertools

from playcall.agents.base import Failure
from playcall.agents.programs.child import Child
from playcall.ports.wire import Json, JsonObject


class RpcClient(abc.ABC):
    """Makes requests of an agent, and hands the agent's own messages to a subclass."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self._ids = itertools.count(1)

    @abc.abstractmethod
    async def notified(self, method: str, params: JsonObject) -> None: ...

    @abc.abstractmethod
    async def asked(self, method: str, params: JsonObject) -> JsonObject | None:
        """Return the result of the agent's request, or None if the method is unknown."""

    @abc.abstractmethod
    def refused(self, method: str, error: JsonObject) -> Failure:
        """Explain an error response."""

    def send(self, **message: Json) -> None:
        self.child.send({"jsonrpc": "2.0", **message})

    def request(self, method: str, **params: Json) -> int:
        """Send a request, and return its id. None is left out of ``params``."""
        number = next(self._ids)
        given = {name: value for name, value in params.items() if value is not None}
        self.send(id=number, method=method, params=given)
        return number

    async def call(self, method: str, **params: Json) -> JsonObject:
        """Make a request, serving the agent until it responds."""
        number = self.request(method, **params)
        while True:
            match await self.serve():
                case {"id": answered, "error": dict(error)} if answered in (number, None):
                    raise self.refused(method, error)
                case {"id": answered, "result": result} if answered == number:
                    return result if isinstance(result, dict) else {}

    async def serve(self) -> JsonObject | None:
        """Handle one message, and return it if it is a response."""
        message = await self.child.receive()
        # The agent numbers its own requests, so an id alone does not make a response.
        if not isinstance(method := message.get("method"), str):
            return message
        params = given if isinstance(given := message.get("params"), dict) else {}
        if "id" not in message:
            await self.notified(method, params)
        elif (result := await self.asked(method, params)) is not None:
            self.send(id=message["id"], result=result)
        else:
            self.send(id=message["id"], error={"code": -32601, "message": "Method not found"})
        return None
