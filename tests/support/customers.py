"""Two tenants with two users each, whose data is set up as the manual says and carries a marker of its owner."""

import re
from typing import NamedTuple

import stretto
from stretto import Agent, File, RagTask, StructureRunTool, Workflow
from stretto.tools import FileManagerTool, WorkspaceTool
from tests.support.provider import Reply

USER = "{{ structure.tags.user }}"
_MARKER = re.compile(r"zq[a-z]+zq[a-z]+zq[a-z]+zq")


class Customer(NamedTuple):
    tenant: str
    user: str

    @property
    def tags(self):
        return {"user": self.user}

    @property
    def stem(self):
        """What all of its markers begin with."""
        return f"zq{self.tenant}zq{self.user}zq"

    def marker(self, kind):
        return f"{self.stem}{kind}zq"

    def submit(self, client, structure, inputs=None, args=()):
        return client.submit(structure, inputs, args, tenant=self.tenant, tags=self.tags)


CUSTOMERS = [Customer(tenant, user) for tenant in ("acme", "beta") for user in ("alice", "bob")]


def markers_in(text):
    return set(_MARKER.findall(text))


@stretto.function
def take_note(text: str, context: stretto.Context) -> str:
    """Keep a note for the user."""
    context.memory.store(f"notes-{context.tags['user']}", text)
    return "Noted."


@stretto.function
def fetch_statement(context: stretto.Context) -> str:
    """Fetch the user's statement."""
    return Customer(context.tenant, context.tags["user"]).marker("statement")


BILLING = Agent("billing", conversation="billing-{{ inputs.user }}")
DESK = Agent(
    "desk",
    conversation=USER,
    tools=[
        take_note,
        stretto.FunctionTool(fetch_statement, off_prompt=True),
        FileManagerTool(f"users/{USER}"),
        StructureRunTool("billing", "Billing questions", BILLING, inputs={"user": USER}),
    ],
)
DRAFTS = Agent("drafts", conversation=f"drafts-{USER}", tools=[WorkspaceTool(shell=False)])
READ = Workflow("read", [RagTask("reply", "What does it say?", "{{ inputs.file }}")])


def settle_in(cluster, provider, customer):
    """Leaves a ticket, a note, a file, a workspace, turns, a statement and an upload. Gives runs and names."""
    marker, client = customer.marker, cluster.client
    calls = [
        ("take_note", {"text": marker("note")}),
        ("fetch_statement", {}),
        ("write_file", {"path": "letter.txt", "content": marker("file")}),
        ("billing", {"input": marker("billing")}),
    ]

    def model(request):
        return (
            Reply(tool_calls=calls)
            if request.tools and request.json["messages"][-1]["role"] != "tool"
            else "OK."
        )

    provider.on("default", model)
    tickets = client.tenant(customer.tenant).memory.collection("tickets")
    tickets.put(f"ticket-{customer.user}", marker("ticket"), {"user": customer.user}, tags=customer.tags)
    (desk := customer.submit(client, DESK, args=[marker("chat")])).result(120)
    [statement] = set(re.findall(r"artifact-[0-9a-f]{12}", str(desk.transcript("agent"))))
    calls[:] = [("write_file", {"path": "draft.txt", "content": marker("draft")})]
    (drafts := customer.submit(client, DRAFTS, args=["Write."])).result(120)
    (upload := cluster.home / "upload.txt").write_text(marker("upload"))
    (read := customer.submit(client, READ, {"file": File(upload)})).result(120)
    upload.unlink()
    return [desk, drafts, read], [f"notes-{customer.user}", statement, read.inputs["file"].namespace]
