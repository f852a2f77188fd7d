"""Drives `bothy mcp` with the official Python client, against a real VM.

Usage: drive.py BOTHY, in the checkout that tests/vm/mcp.rs prepares. It leaves no VM when it passes.
"""

import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import anyio
from mcp import Client, StdioServerParameters, types
from mcp.client import ClientRequestContext

VM = "t-mcp"
FORK = "t-mcp-fork"
CALL_LIMIT_SECONDS = 20 * 60
WAIT_LIMIT_SECONDS = 5 * 60
ON_LIMA = os.environ.get("BOTHY_BACKEND") == "lima"

Json = dict[str, Any]


@dataclass
class User:
    agrees: bool = True
    questions: list[str] = field(default_factory=list)

    async def __call__(self, context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ElicitResult:
        self.questions.append(params.message)
        if self.agrees:
            return types.ElicitResult(action="accept", content={"approve": True})
        return types.ElicitResult(action="decline")

    def take_questions(self) -> list[str]:
        asked, self.questions = self.questions, []
        return asked


@dataclass
class Agent:
    client: Client
    user: User
    progress: list[str] = field(default_factory=list)

    async def note_progress(self, progress: float, total: float | None, message: str | None) -> None:
        self.progress.append(message or "")

    async def attempt(self, tool: str, arguments: Json) -> tuple[bool, Json]:
        print(tool, arguments, flush=True)
        with anyio.fail_after(CALL_LIMIT_SECONDS):
            result = await self.client.call_tool(tool, arguments, progress_callback=self.note_progress)
        assert isinstance(result.structured_content, dict), result
        return not result.is_error, result.structured_content

    async def call(self, tool: str, **arguments: object) -> Json:
        succeeded, result = await self.attempt(tool, arguments)
        assert succeeded, result
        return result

    async def refused(self, words: str, tool: str, **arguments: object) -> None:
        succeeded, result = await self.attempt(tool, arguments)
        assert not succeeded and words in result["error"]["message"], result

    async def output(self, command: str, vm: str = VM) -> str:
        result = await self.call("vm_run", vm=vm, command=command)
        assert result["exit_code"] == 0, result
        return str(result["output"]).strip()

    async def await_output(self, command: str, expected: str) -> None:
        with anyio.fail_after(WAIT_LIMIT_SECONDS):
            while await self.output(command) != expected:
                await anyio.sleep(1)

    async def vms(self) -> dict[str, str]:
        return {row["name"]: row["state"] for row in (await self.call("vm_list"))["vms"]}


@asynccontextmanager
async def connect(mode: Literal["auto", "legacy"]) -> AsyncIterator[Agent]:
    server = StdioServerParameters(command=sys.argv[1], args=["mcp", "--allow-destructive"], env=dict(os.environ))
    user = User()
    async with Client(server, mode=mode, elicitation_callback=user) as client:
        assert (client.protocol_version >= "2026-07-28") == (mode == "auto"), client.protocol_version
        yield Agent(client, user)


async def bothy(*arguments: str) -> None:
    with anyio.fail_after(WAIT_LIMIT_SECONDS):
        await anyio.run_process([sys.argv[1], *arguments], stdout=None, stderr=None)


async def nothing_is_made_without_a_yes(agent: Agent) -> None:
    assert "project_up" in [tool.name for tool in (await agent.client.list_tools()).tools]
    assert (await agent.client.get_prompt("test_in_sandbox")).messages
    assert (await agent.call("project_init"))["has_file"]
    await agent.refused("stale", "project_up", digest="0" * 64)
    agent.user.agrees = False
    await agent.refused("did not approve", "project_up", digest=(await agent.call("project_plan"))["digest"])
    agent.user.agrees = True
    [question] = agent.user.take_questions()
    assert "echo set up" in question, question
    assert await agent.vms() == {}


async def up_makes_the_vm_that_was_planned(agent: Agent) -> None:
    digest = (await agent.call("project_plan"))["digest"]
    made = await agent.call("project_up", digest=digest)
    assert [change["key"] for change in made["withheld"]] == ["secrets.T_TOKEN"], made
    assert len(agent.user.take_questions()) == 1 and agent.progress
    await agent.refused("stale", "project_up", digest=digest)
    assert (await agent.call("project_plan"))["changes"] == []
    assert (await agent.call("project_status"))["state"] == "running"
    assert (await agent.call("vm_info", vm=VM))["network"]["allow"] == ["a.test"]
    assert "set up" in (await agent.call("project_logs", log="setup"))["output"]
    [service] = (await agent.call("project_status"))["services"]
    assert service == {"name": "once", "state": "exited", "restarts": 0, "exit_code": 0}, service
    assert (await agent.call("project_logs", service="once"))["output"].startswith("served\n")
    assert 22 in [port["guest"] for port in (await agent.call("vm_ports", vm=VM))["ports"]]


async def commands_run_in_the_vm(agent: Agent) -> None:
    ran = await agent.call("project_run", command="hostname; cat lib.txt >&2; exit 7", cwd="src")
    assert (ran["exit_code"], ran["output"], ran["truncated"]) == (7, f"{VM}\nlibrary\n", False), ran
    flood = await agent.call("project_run", command="seq 100000")
    assert flood["truncated"] and len(flood["output"]) == 100 * 1024 and flood["output"].endswith("\n100000\n")

    await anyio.Path("README").write_text("second\n")
    assert (await agent.call("project_run", command="cat README", sync=True))["output"] == "second\n"
    await anyio.Path("README").write_text("just saved\n")
    assert await agent.output("cat README") == "just saved"
    await anyio.Path("README").write_text("second\n")

    job = (await agent.call("project_run", command="echo behind; touch /tmp/ran", background=True))["job"]
    await agent.await_output("ls /tmp/ran 2>/dev/null || true", "/tmp/ran")
    assert (await agent.call("project_logs", job=job))["output"] == "behind\n"
    assert job in [row["id"] for row in (await agent.call("vm_jobs", vm=VM))["jobs"]]


async def timeouts_and_cancellation_end_all_of_a_command(agent: Agent) -> None:
    sleepers = "pgrep --count --exact --full 'sleep 3001' || true"
    late = await agent.call("project_run", command="sleep 3001 & sleep 3001", timeout_seconds=3)
    assert late["timed_out"], late
    await agent.await_output(sleepers, "0")

    async with anyio.create_task_group() as calls:
        calls.start_soon(agent.attempt, "project_run", {"command": "sleep 3001 & sleep 3001; true"})
        await agent.await_output(sleepers, "2")
        calls.cancel_scope.cancel()
    await agent.await_output(sleepers, "0")


async def a_blocked_host_stays_blocked(agent: Agent) -> None:
    file = anyio.Path(".project.yaml")
    approved = await file.read_text()
    await file.write_text(approved.replace("a.test", "a.test, b.test"))
    applied = await agent.call("project_up", digest=(await agent.call("project_plan"))["digest"])
    assert "network.allow" in [change["key"] for change in applied["withheld"]], applied
    await file.write_text(approved)
    await agent.call("project_run", command="curl --max-time 60 http://b.test/")
    events = (await agent.call("vm_network_log", vm=VM))["events"]
    assert {event["allowed"] for event in events if event["host"] == "b.test"} == {False}, events


async def a_secret_takes_a_question_and_no_fork_gets_it(agent: Agent) -> None:
    await bothy("secrets", "set", "T_TOKEN", f"file:{Path.cwd().parent / 'token'}", "--vm", VM)
    agent.user.agrees = False
    await agent.refused("did not approve", "project_run", command="printenv T_TOKEN")
    agent.user.agrees = True
    await agent.output("printenv T_TOKEN")
    await agent.output("echo before >/var/tmp/note")
    assert ["T_TOKEN" in question for question in agent.user.take_questions()] == [True, True]

    assert (await agent.call("vm_snapshot_save", vm=VM, tag="first"))["tag"] == "first"
    assert [row["tag"] for row in (await agent.call("vm_snapshot_list", vm=VM))["snapshots"]] == ["first"]
    await agent.call("vm_fork", vm=VM, name=FORK)
    assert await agent.output("hostname; cat /var/tmp/note; echo ${T_TOKEN-none}", FORK) == f"{FORK}\nbefore\nnone"
    assert len(agent.user.take_questions()) == (2 if ON_LIMA else 0)
    await agent.call("project_down", vm=FORK)
    assert await agent.vms() == {VM: "running", FORK: "stopped"}
    await agent.call("vm_remove", vm=FORK)


async def unsaved_work_is_never_given_up(agent: Agent) -> None:
    await agent.output("echo mine >unsaved.txt; echo after >/var/tmp/note")
    await agent.refused("exists nowhere else", "vm_remove", vm=VM)
    await agent.refused("exists nowhere else", "vm_rebuild", vm=VM)
    await agent.refused("exists nowhere else", "vm_snapshot_restore", vm=VM, tag="first")
    await agent.output("rm unsaved.txt")

    await agent.call("vm_snapshot_restore", vm=VM, tag="first")
    assert await agent.output("cat /var/tmp/note") == "before"
    await agent.call("vm_rebuild", vm=VM)
    assert await agent.output("cat README; ls /var/tmp/note 2>/dev/null || true") == "second"
    await agent.call("vm_remove", vm=VM)
    assert await agent.vms() == {}


async def an_agent_leases_from_the_users_pool(agent: Agent) -> None:
    await agent.refused("has no pool", "vm_acquire")
    with anyio.fail_after(CALL_LIMIT_SECONDS):
        await anyio.run_process([sys.argv[1], "pool", "set", "1"])
    leased = await agent.call("vm_acquire", ttl_seconds=600)
    await agent.refused("is leased", "vm_acquire")
    assert await agent.output("echo ${T_TOKEN-none}", leased["vm"]) == "none"
    expires = (await agent.call("vm_renew", lease=leased["lease"]))["expires"]
    assert expires > leased["expires"]
    assert (await agent.call("vm_leases"))["leases"] == [{"vm": leased["vm"], "expires": expires}]
    assert (await agent.call("vm_release", lease=leased["lease"]))["trash"]
    assert await agent.vms() == {}


async def main() -> None:
    async with connect("legacy") as agent:
        await nothing_is_made_without_a_yes(agent)
    async with connect("auto") as agent:
        await nothing_is_made_without_a_yes(agent)
        await up_makes_the_vm_that_was_planned(agent)
        await commands_run_in_the_vm(agent)
        await timeouts_and_cancellation_end_all_of_a_command(agent)
        await a_blocked_host_stays_blocked(agent)
    async with connect("legacy") as agent:
        await a_secret_takes_a_question_and_no_fork_gets_it(agent)
        await unsaved_work_is_never_given_up(agent)
        await an_agent_leases_from_the_users_pool(agent)


if __name__ == "__main__":
    anyio.run(main)
