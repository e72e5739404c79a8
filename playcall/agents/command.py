"""Any program as an agent: the prompt on its stdin, the reply on its stdout."""

from playcall.agents.base import Adapter, Failure, Progress, valid_text
from playcall.agents.programs.child import open_child
from playcall.agents.programs.framing import check_size


class CommandAgent(Adapter):
    conversational = False

    async def work(self, progress: Progress) -> str:
        turn = progress.turn
        if turn.images:
            raise Failure("the command adapter cannot pass images to its program")
        settings = {
            "PLAYCALL_MODEL": self.spec.model or "",
            "PLAYCALL_EFFORT": self.spec.effort or "",
            "PLAYCALL_TOOLS": str(int(turn.tools)),
        }
        output = bytearray()
        async with open_child(self.spec, turn.cwd, env=settings) as child:
            child.write(valid_text(self.instructed(turn.prompt)).encode())
            child.close_input()
            while chunk := await child.read():
                output += chunk
                check_size(len(output))
            status = await child.wait()
            text = output.decode("utf-8-sig", errors="replace").rstrip("\r\n")
            if text:
                await progress.note("message", text)
            if status:
                raise await child.failure("")
        return text
