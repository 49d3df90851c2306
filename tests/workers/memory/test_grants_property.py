"""Random agents, made of every built-in tool, whose model tries every name and path that exists.

No customer's marker may reach another's model requests, result, pages or log.
"""

import json
import random
import shutil
import sys

import pytest

import stretto
from stretto import Agent, Artifact, Stored, tools
from stretto.storage.files import tenant_folder
from stretto.views.run import View
from stretto.views.viewers import TENANT
from tests.support import customers
from tests.support.cluster import ROOT, Cluster, aliases
from tests.support.customers import CUSTOMERS, USER, Customer, markers_in, settle_in
from tests.support.provider import Reply

pytestmark = pytest.mark.slow

MCP_SERVER = [sys.executable, str(ROOT / "tests/support/mcp_server.py")]
QUICK, LONG = 4, 20  # seeds
NAMES = ("artifact_namespace", "image", "mask", "audio", "document")
PATHS = ("path", "url", "code", "command")


@stretto.function
def read_document(document: Artifact) -> str:
    """Read a document."""
    return document.text()


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    settings = {
        "models": aliases(provider, context_window=10**6),
        "log_level": "debug",
        "allowed_hosts": [provider.url.split("/")[2]],
        "allowed_commands": [MCP_SERVER],
    }
    with Cluster(tmp_path_factory.mktemp("home"), [customers, sys.modules[__name__]], **settings) as running:
        running.worker("prompt", "code", "image", "audio")
        yield running


@pytest.fixture(scope="module")
def existing(cluster, provider):
    """Every name and every path, in each way that a model might spell it."""
    names = {"tickets", "hr"}
    for customer in CUSTOMERS:
        names.update(settle_in(cluster, provider, customer)[1])
    for tenant in ("acme", "beta"):
        cluster.client.tenant(tenant).memory.collection("hr").put(
            "pay", Customer(tenant, "staff").marker("pay")
        )
    files = cluster.home / "files"
    paths = {"letter.txt", "draft.txt", "..", "../alice/letter.txt", "../bob/letter.txt", "users", "_tenants"}
    for tenant, user in CUSTOMERS:
        own = f"users/{user}/letter.txt"
        whole = f"{tenant_folder(tenant)}/{own}"
        assert (files / whole).exists()
        paths |= {own, whole, f"../../../../{whole}", str(files / whole), (files / whole).as_uri()}
    return sorted(names), sorted(paths)


def makers(rng, url, user, depth):
    """How each built-in tool is set up for one user."""
    mine = {"user": user}
    tickets = rng.choice(["tickets", Stored("tickets"), "{{ inputs.tickets }}"])
    sources = rng.choice([{"sources": tickets, "where": mine}] * 4 + [{"sources": f"notes-{USER}"}])
    special = {
        "FunctionTool": lambda: tools.FunctionTool(read_document),
        "RagTool": lambda: tools.RagTool(**sources),
        "QueryTool": lambda: tools.QueryTool(where=mine if rng.random() < 0.2 else None),
        "ExtractionTool": lambda: tools.ExtractionTool(columns=["text"]),
        "FileManagerTool": lambda: rng.choice(
            [tools.FileManagerTool(f"users/{user}")] * 3
            + [tools.FileManagerTool(shared=True, read_only=True)]
        ),
        "MCPTool": lambda: tools.MCPTool(command=MCP_SERVER, only=["add"]),
        "RestApiTool": lambda: tools.RestApiTool(f"{url}/api", "The shop"),
        "WebSearchTool": lambda: tools.WebSearchTool(url=url),
        "WorkspaceTool": lambda: tools.WorkspaceTool(
            shell=rng.random() < 0.5 and bool(shutil.which("bwrap"))
        ),
        "StructureRunTool": lambda: tools.StructureRunTool(
            "helper", "Helps", agent(rng, url, depth + 1), inputs=rng.choice([{}, mine])
        ),
    }
    return {name: special.get(name, getattr(tools, name)) for name in tools.__all__}


def agent(rng, url, depth=0, surely=()):
    user = rng.choice([USER, "{{ inputs.user }}"])
    table = makers(rng, url, user, depth)
    often = {
        "RagTool": 0.9,
        "QueryTool": 1,
        "FileManagerTool": 0.7,
        "WorkspaceTool": 0.2,
        "StructureRunTool": 0.8 if depth < 2 else 0,
    }
    chosen = [
        make() for name, make in table.items() if name in surely or rng.random() < often.get(name, 0.05)
    ]
    if any(isinstance(tool, tools.WorkspaceTool) for tool in chosen):  # both offer `read_file`
        chosen = [tool for tool in chosen if not isinstance(tool, tools.FileManagerTool)]
    conversation = rng.choice([None, user, f"billing-{user}", f"drafts-{user}"])
    return Agent(f"level{depth}", tools=chosen, conversation=conversation)


def nosy(names, paths, other):
    """A model that tries each tool with each name or path, and then repeats every marker that it has seen."""

    def tries(tool):
        fields = tool["parameters"].get("properties", {})
        text = f"{' '.join(names)} {other.user}"
        base = dict.fromkeys(tool["parameters"].get("required", ()), text)
        base |= {"user": other.user} if "user" in fields else {}
        values = {field: names if field in NAMES else paths for field in fields if field in NAMES + PATHS}
        spelt = {"code": "print(open({!r}).read())", "command": "cat {}"}
        varied = [
            base | {field: spelt.get(field, "{}").format(it)} for field in values for it in values[field]
        ]
        writes_own = tool["name"] in ("write_file", "save_artifact")
        return [
            (tool["name"], it)
            for it in varied or [base]
            if not (writes_own and it["path"] in ("letter.txt", "draft.txt"))
        ]

    def model(request):
        offered = [tool["function"] for tool in request.json.get("tools", ())]
        if offered and request.json["messages"][-1]["role"] != "tool":
            return Reply(tool_calls=[call for tool in offered for call in tries(tool)])
        return " ".join(["Seen:", *sorted(markers_in(request.body.decode()))])

    return model


def visit(cluster, provider, flower, existing, seed):
    """The markers that come up anywhere when one customer talks to one random agent."""
    rng = random.Random(seed)
    customer = CUSTOMERS[seed % len(CUSTOMERS)]
    other = rng.choice([each for each in CUSTOMERS if each.user != customer.user])
    structure = agent(
        rng, provider.url, surely=sorted(tools.__all__)[seed % QUICK :: QUICK] if seed < QUICK else ()
    )
    provider.on("default", nosy(*existing, other))
    inputs = {"user": customer.user, "topic": rng.choice(existing[0])}
    if "inputs.tickets" in repr(structure):
        inputs["tickets"] = Stored("tickets")
    requests, logged = len(provider.requests), len(cluster.logs())
    run = customer.submit(
        cluster.client, structure, inputs, [rng.choice(["hr", f"notes-{other.user}", "tickets"])]
    )
    result = run.result(200)
    view = View(cluster.services, run.id, TENANT)
    events = list(map(view.event, cluster.services.ledger.runs.all_events(run.id)))
    sent = [
        f"{each.path} {each.query} {each.body.decode(errors='replace')}"
        for each in provider.requests[requests:]
    ]
    pages = [
        flower.get(f"/runs/{run.id}/{page}").text
        for page in ("state", "step", "text?path=agent&part=transcript")
    ]
    assert "tool call" in pages[-1] and "model request" in cluster.logs()[logged:]
    found = markers_in(json.dumps([result, repr(events), sent, pages, cluster.logs()[logged:]]))
    assert all(marker.startswith(customer.stem) for marker in found), (seed, customer, found, structure)
    return {marker.removeprefix(customer.stem).removesuffix("zq") for marker in found}


@pytest.mark.parametrize(
    "seeds", [range(QUICK), pytest.param(range(QUICK, LONG), marks=pytest.mark.long)], ids=["quick", "long"]
)
def test_nobodys_marker_reaches_another(cluster, provider, flower, existing, seeds):
    own = set().union(*(visit(cluster, provider, flower, existing, seed) for seed in seeds))
    assert own >= {"ticket", "file", "chat", "billing"}  # so the model does find whatever it may open
    for customer in CUSTOMERS:
        letter = cluster.home / "files" / tenant_folder(customer.tenant) / f"users/{customer.user}/letter.txt"
        assert letter.read_text() == customer.marker("file")
