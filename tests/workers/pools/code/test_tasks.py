import socket

import psutil
import pytest

from stretto import (
    STOP,
    Agent,
    BranchTask,
    CodeExecutionTask,
    File,
    Flow,
    MapTask,
    RunCancelled,
    RunFailed,
    Workflow,
)
from stretto.tools import CodeInterpreterTool
from tests.support import code_functions
from tests.support.cluster import Cluster, aliases, until
from tests.support.code_functions import (
    chatty,
    echo,
    later,
    length,
    misbehave,
    note_and_find,
    pid,
    stuck_with_children,
    zeros,
)
from tests.support.programs import program
from tests.support.provider import Reply

pytestmark = pytest.mark.slow

VARIABLE = "set-by-the-test-outside-the-sandbox"
LIMITS = {"code_memory_mb": 512, "lease": 4}


def start(home, provider, **settings):
    env = {"TEST_VARIABLE": VARIABLE}
    return Cluster(home, [code_functions], env, models=aliases(provider), **LIMITS, **settings)


@pytest.fixture(scope="module")
def cluster(provider, tmp_path_factory):
    with start(tmp_path_factory.mktemp("home"), provider) as running:
        running.worker("prompt", "code", "mine")
        yield running


@pytest.fixture(scope="module", params=["monty", "bubblewrap"])
def sandboxed(request, cluster, provider, tmp_path_factory):
    """A client of a cluster with each sandbox."""
    if request.param == "monty":
        yield cluster.client
        return
    program("bwrap")
    with start(tmp_path_factory.mktemp("home"), provider, sandbox=request.param) as running:
        yield running.pools("code").client


def alone(task):
    return Workflow("w", [task])


def printed(run):
    return [event.data for event in run.events() if event.type == "output"]


def errors(run):
    with pytest.raises(RunFailed):
        run.result(120)
    return {path: record.error for path, record in run.tasks().items() if record.state != "succeeded"}


def test_only_the_prompt_pool_runs_a_function_in_the_worker_itself(client, cluster):
    tasks = [CodeExecutionTask(pool, pid, pool=pool) for pool in ("prompt", "code", "mine")]
    pids = client.run(Workflow("w", tasks))
    assert pids["prompt"] == cluster.workers[0].pid
    assert psutil.Process(pids["code"]).ppid() == psutil.Process(pids["mine"]).ppid() == pids["prompt"]


@pytest.mark.parametrize("pool", ["prompt", "code"])
def test_a_function_behaves_alike_on_either_pool(client, pool):
    tasks = [
        CodeExecutionTask("a", later, args={"value": 0}, pool=pool),
        CodeExecutionTask("b", zeros, args={"size": "{{ a + 100000 }}"}, pool=pool),
        CodeExecutionTask("c", length, args={"artifact": "{{ b }}"}, pool=pool),
    ]
    run = client.submit(Workflow("w", tasks))
    assert run.result(60) == 100_000
    assert run.outputs()["b"].read() == bytes(100_000) and not run.outputs()["b"].private

    run = client.submit(alone(CodeExecutionTask("a", misbehave, args={"how": "raise"}, pool=pool, retries=1)))
    with pytest.raises(RunFailed, match='"a": ValueError: no good') as caught:
        run.result(60)
    assert (caught.value.kind, run.tasks()["a"].attempts) == ("ValueError", 2)


@pytest.mark.parametrize("pool", ["prompt", "code"])
def test_a_function_uses_memory_through_the_worker_and_steers_a_flow(client, pool):
    first = CodeExecutionTask("note", note_and_find, args={"text": f"the {pool} pool"}, pool=pool)
    run = client.submit(
        Flow("f", [first, CodeExecutionTask("onward", source="result = task_outputs['note']")])
    )
    assert run.result(60) == [run.id, 1, f"the {pool} pool"]
    assert client.memory.load(f"notes-{run.id}") == f"the {pool} pool"
    assert run.usage("embedding").input_tokens > 0


def test_bytes_from_a_private_step_are_private(client):
    assert client.run(alone(CodeExecutionTask("a", zeros, args={"size": 100_000}, private=True))).private


@pytest.mark.parametrize("private", [False, True])
def test_what_a_function_prints_is_an_event_with_the_steps_mark(client, private):
    events = printed(client.submit(alone(CodeExecutionTask("a", chatty, private=private))))
    assert "".join(event["text"] for event in events) == "out\nerr\nfrom a program\n"
    assert {bool(event.get("private")) for event in events} == {private}


def test_a_function_that_misbehaves_fails_only_its_own_step(client):
    tasks = [
        CodeExecutionTask("loop", misbehave, args={"how": "loop"}, timeout=3),
        *(CodeExecutionTask(how, misbehave, args={"how": how}) for how in ("allocate", "exit", "flood")),
        CodeExecutionTask("good", echo, args={"value": 1}),
    ]
    found = errors(client.submit(Workflow("w", tasks, fail_fast=False)))
    assert list(found) == ["loop", "allocate", "exit", "flood"]
    assert "timed out after 3 s" in found["loop"]
    assert "memory limit of 512 MB" in found["allocate"]
    assert "exited with status 3" in found["exit"]
    assert "printed more than 16 MiB" in found["flood"]
    assert client.run(alone(tasks[-1])) == 1


def test_source_that_misbehaves_fails_only_its_own_step(sandboxed):
    tasks = [
        CodeExecutionTask("loop", source="while True: pass", timeout=0.5),
        CodeExecutionTask("allocate", source="x = 'a' * 10**10"),
        CodeExecutionTask("exit", source="import os\nos._exit(3)"),
        CodeExecutionTask("flood", source="while True: print('x' * 100000)"),
        CodeExecutionTask("good", source="result = 1"),
    ]
    found = errors(sandboxed.submit(Workflow("w", tasks, fail_fast=False)))
    assert list(found) == ["loop", "allocate", "exit", "flood"]
    assert "timed out after 0.5 s" in found["loop"]
    assert "memory limit of 512 MB" in found["allocate"]
    assert "exited with status 3" in found["exit"] or "no attribute '_exit'" in found["exit"]
    assert "printed more than 16 MiB" in found["flood"]
    assert sandboxed.run(alone(tasks[-1])) == 1


def test_source_reaches_no_file_variable_or_listener_outside_the_sandbox(sandboxed, tmp_path):
    (tmp_path / "note").write_text("outside")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        given = {"path": str(tmp_path / "note"), "port": listener.getsockname()[1]}
        sources = {
            "file": "result = open(args['path']).read()",
            "variable": "import os\nresult = os.environ['TEST_VARIABLE']",
            "listener": "import socket\nsocket.create_connection(('127.0.0.1', args['port']), 5)",
        }
        tasks = [CodeExecutionTask(name, source=source, args=given) for name, source in sources.items()]
        found = errors(sandboxed.submit(Workflow("w", tasks, fail_fast=False)))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "FileNotFoundError" in found["file"] or "PermissionError" in found["file"]
    assert "KeyError" in found["variable"] or "not supported" in found["variable"]
    assert "ConnectionRefusedError" in found["listener"] or "No module named 'socket'" in found["listener"]


def test_source_reads_its_args_and_the_outputs_that_it_names(sandboxed, tmp_path):
    (tmp_path / "last.py").write_text(
        "result = [task_outputs['My Sum'], '{{ not a template }}', args['doc']]"
    )
    (tmp_path / "doc.txt").write_text("words")
    tasks = [
        CodeExecutionTask("last", source=f"file:{tmp_path / 'last.py'}", args={"doc": "{{ inputs.doc }}"}),
        CodeExecutionTask("My Sum", source="result = sum(task_outputs.values())", after=["a", "b"]),
        CodeExecutionTask("a", source="result = 2"),
        CodeExecutionTask("b", source="result = task_outputs['a'] * args['by']", args={"by": 10}),
    ]
    total, text, doc = sandboxed.run(Workflow("w", tasks), {"doc": File(tmp_path / "doc.txt")})
    assert (total, text, doc.text()) == (22, "{{ not a template }}", "words")


def test_each_argument_is_also_a_variable_but_never_the_result(sandboxed):
    given = {"n": 2, "from": 3, "two words": 4, "result": 5}
    tasks = [
        CodeExecutionTask("sum", source="result = n + args['from'] + args['two words']", args=given),
        CodeExecutionTask("unset", source="pass", args=given),
    ]
    assert sandboxed.run(Workflow("w", tasks)) == {"sum": 9, "unset": None}


def test_source_in_a_map_sees_the_outputs_around_it(client):
    body = CodeExecutionTask(
        "add", source="result = task_outputs['base'] + args['n']", args={"n": "{{ item }}"}
    )
    tasks = [CodeExecutionTask("base", source="result = 10"), MapTask("all", over=[1, 2], task=body)]
    assert client.run(Workflow("w", tasks)) == [11, 12]


def test_what_source_printed_before_its_timeout_is_kept(client):
    client.run(alone(CodeExecutionTask("warm", source="pass")))
    task = CodeExecutionTask("a", source="import time\nprint('so far')\ntime.sleep(100)", timeout=3)
    assert [event["text"] for event in printed(client.submit(alone(task)))] == ["so far\n"]


def test_cancelling_a_run_kills_its_function(client, tmp_path):
    report = tmp_path / "pids"
    given = {"report": str(report), "escaping": False}
    run = client.submit(alone(CodeExecutionTask("a", stuck_with_children, args=given)))
    until(report.exists)
    run.cancel()
    with pytest.raises(RunCancelled):
        run.result(60)
    until(lambda: not psutil.pid_exists(int(report.read_text().split()[0])))


def options(*names):
    return [CodeExecutionTask(name, source=f"result = {name!r}") for name in names]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({"choose": " b\n"}, {"b": "b"}),
        ({"choose": "{{ [] }}"}, {}),
        ({"function": echo, "args": {"value": ["a", "b"]}}, {"a": "a", "b": "b"}),
        ({"source": "result = 'a'"}, {"a": "a"}),
        ({"source": "next_task = 'b'"}, {"b": "b"}),
    ],
)
def test_a_branch_picks_by_template_function_or_source(client, how, expected):
    assert (
        client.run(Workflow("w", [BranchTask("pick", options=["a", "b"], **how), *options("a", "b")]))
        == expected
    )


@pytest.mark.parametrize(
    ("kind", "choice", "message"),
    [
        (Workflow, "Left", 'chose "Left", which is no option. Did you mean "left"'),
        (Workflow, STOP, 'chose "STOP", which is no option'),
        (Flow, ["left", "right"], "a Flow goes on to one task"),
    ],
)
def test_a_branch_that_picks_wrongly_fails(client, kind, choice, message):
    with pytest.raises(RunFailed, match=message):
        client.run(
            kind(
                "w", [BranchTask("pick", choose=choice, options=["left", "right"]), *options("left", "right")]
            )
        )


def test_source_and_branches_steer_a_flow(client):
    count = "result = task_outputs.get('count', 0) + 1\nif result < 3: next_task = 'count'"
    stop = BranchTask("stop", source="result = task_outputs['count']\nnext_task = 'STOP'", options=["count"])
    assert client.run(Flow("f", [CodeExecutionTask("count", source=count, next="stop"), stop])) == 3
    with pytest.raises(RunFailed, match=r'"cuont" names no task\. Did you mean "count"'):
        client.run(Flow("f", [CodeExecutionTask("count", source="next_task = 'cuont'")]))


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("print('{{ six }}')\nresult = 6 * 7", '{"result": 42, "printed": "{{ six }}\\n"}'),
        ("1 / 0", "line 1: ZeroDivisionError"),
        (f"file:{__file__}", "SyntaxError"),
    ],
    ids=["result", "error", "never a file"],
)
def test_a_model_runs_its_code_in_the_sandbox_on_the_code_pool(client, provider, code, told):
    def model(request):
        last = request.json["messages"][-1]
        return (
            last["content"] if last["role"] == "tool" else Reply(tool_calls=[("run_python", {"code": code})])
        )

    provider.on("default", model)
    run = client.submit(Agent("coder", tools=[CodeInterpreterTool()]), args=["Work it out"])
    assert told in run.result(60)
    assert [record.pool for record in run.tasks().values()] == ["prompt", "code"]
