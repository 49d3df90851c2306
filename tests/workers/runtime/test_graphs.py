import pytest

import stretto
from stretto import (
    BranchTask,
    DefinitionError,
    Flow,
    MapTask,
    Pipeline,
    RunFailed,
    StructureRunTask,
    TaskGroup,
    Workflow,
)
from tests.support.cluster import until
from tests.support.functions import boom, executions, step, tally

stretto.register(Workflow("greet", [step("a", value="hello {{ inputs.who }}")]), version=1)
stretto.register(Workflow("greet", [step("a", value="hi {{ inputs.who }}")]), version=2)


@stretto.function
def jump(to, context: stretto.Context):
    context.next_task = to
    return "jumped"


def branch(task_id, choose, options, **more):
    return BranchTask(task_id, choose=choose, options=options, pool="prompt", **more)


def states(run):
    return {path: task.state for path, task in run.tasks().items()}


def test_the_result_is_the_sinks_whatever_the_order_of_the_list(client):
    assert client.run(Workflow("w", [step("b", value="{{ a }}!"), step("a", value="x")])) == "x!"


def test_several_sinks_give_a_dict_and_output_picks_one(client):
    tasks = [step("a", value=1), step("b", value=2)]
    assert client.run(Workflow("w", tasks)) == {"a": 1, "b": 2}
    assert client.run(Workflow("w", tasks, output="a")) == 1


@pytest.mark.parametrize(
    "value",
    [0, False, "", [], {}, None, "é\x00\U0001f600", 2**63 - 1, "x" * 100_000],
    ids=lambda v: repr(v)[:9],
)
def test_a_child_receives_exactly_its_parents_output(client, value):
    tasks = [step("a", value="{{ inputs.v }}"), step("b", value=["{{ a }}", "{{ parent_output }}"])]
    result = client.run(Workflow("w", tasks), {"v": value})
    assert result == [value, value]
    assert type(result[0]) is type(value)


def test_an_input_or_output_is_never_a_template(client):
    text = '{{ "".__class__ }} {{ a }}'
    tasks = [step("a", value="{{ inputs.t }}"), step("b", value='Reply like {"ok": true}: {{ a }}')]
    assert client.run(Workflow("w", tasks), {"t": text}) == f'Reply like {{"ok": true}}: {text}'


def test_templates_see_parents_ancestors_context_and_the_structure(client):
    names = {
        "text": "{{ parents_output_text }}",
        "parents": "{{ parent_outputs }}",
        "all": "{{ task_outputs }}",
        "odd": "{{ task_outputs['My Question'] }}",
        "context": "{{ tone }} {{ context.tone }}",
        "where": "{{ structure.name }} {{ structure.run_id }} {{ args[0] }}",
    }
    tasks = [
        step("root", value="r"),
        step("My Question", value="q", after=["root"]),
        step("b", value={"items": 1}),
        step("unrelated", value="u"),
        step("z", value=names, after=["b"], options={"context": {"tone": "dry{{ b.items }}"}}),
    ]
    run = client.submit(Workflow("w", tasks, output="z"), args=["first"])
    assert run.result() == {
        "text": 'q\n{"items": 1}',
        "parents": {"My Question": "q", "b": {"items": 1}},
        "all": {"root": "r", "My Question": "q", "b": {"items": 1}},
        "odd": "q",
        "context": "dry1 dry1",
        "where": f"w {run.id} first",
    }


def test_a_pipeline_runs_each_task_after_the_one_before(client):
    tasks = [step("s0", value=0), *(step(f"s{n}", value="{{ parent_output + 1 }}") for n in range(1, 300))]
    assert client.run(Pipeline("p", tasks)) == 299


def test_a_task_does_not_wait_for_one_that_it_does_not_depend_on(client, tmp_path):
    tasks = [
        step("slow", tally, folder=str(tmp_path), until="go"),
        step("quick", value=1),
        step("next", value="{{ quick }}"),
        step("join", value=["{{ slow }}", "{{ next }}"]),
    ]
    run = client.submit(Workflow("w", tasks))
    until(lambda: "next" in run.outputs())
    assert states(run)["join"] == "pending"
    (tmp_path / "go").touch()
    assert run.result() == [1, 1]


def test_the_option_not_chosen_is_skipped_and_the_join_runs_once(client, tmp_path):
    tasks = [
        branch("pick", "A", ["A", "B"]),
        step("A", value="a"),
        step("B", value="b"),
        step("C", tally, folder=str(tmp_path), value="{{ parent_outputs }}", after=["A", "B"]),
        step("D", tally, folder=str(tmp_path), value="{{ C }}"),
    ]
    run = client.submit(Workflow("w", tasks))
    assert run.result() == {"A": "a"}
    assert (run.tasks()["B"].state, run.tasks()["B"].error) == ("skipped", 'branch "pick" did not choose it')
    assert len(executions(tmp_path, "C")) == len(executions(tmp_path, "D")) == 1


def test_a_skip_spreads_to_whatever_names_it_without_a_guard(client):
    tasks = [
        branch("pick", [], ["a"]),
        step("a", value="a"),
        step("b", value="b"),
        step("only_child", after=["a"]),
        step("unguarded", value="{{ a }}{{ b }}"),
        step("guarded", value="{{ a | default(b) }}"),
        step("tested", value="{{ 'ran' if a is defined else b }}"),
    ]
    run = client.submit(Workflow("w", tasks))
    assert run.result() == {"guarded": "b", "tested": "b"}
    assert 'branch "pick"' in run.tasks()["unguarded"].error
    assert states(run)["only_child"] == "skipped"


def test_a_skipped_sink_gives_none_but_a_skipped_output_fails_naming_the_branch(client):
    tasks = [branch("pick", [], ["a"]), step("a")]
    assert client.run(Workflow("w", tasks)) is None
    with pytest.raises(RunFailed, match='branch "pick"'):
        client.run(Workflow("w", tasks, output="a"))


def test_a_branch_that_names_no_option_fails(client):
    with pytest.raises(RunFailed, match="shortn") as failed:
        client.run(Workflow("w", [branch("pick", "{{ 'shortn' }}", ["shorten"]), step("shorten")]))
    assert failed.value.task == "pick"


def test_what_follows_a_failure_ends_in_a_state_that_names_it(client):
    run = client.submit(
        Workflow("w", [step("a", boom), step("b", value="{{ a }}"), step("c", value="{{ b }}")])
    )
    with pytest.raises(RunFailed, match=r'"a".*it broke'):
        run.result()
    assert states(run) == {"a": "failed", "b": "cancelled", "c": "cancelled"}
    assert '"a" failed' in run.tasks()["c"].error
    assert [event.type for event in run.events()][-1] == "run_failed"


@pytest.mark.parametrize(("fail_fast", "later"), [(True, "cancelled"), (False, "succeeded")])
def test_fail_fast_decides_whether_an_independent_path_goes_on(client, tmp_path, fail_fast, later):
    folder = str(tmp_path)
    tasks = [
        step("bad", tally, folder=folder, until="slow", fail_first=1),
        step("slow", tally, folder=folder, until="go"),
        step("later", value="{{ slow }}"),
    ]
    run = client.submit(Workflow("w", tasks, fail_fast=fail_fast))
    until(lambda: states(run)["bad"] == "failed")
    (tmp_path / "go").touch()
    with pytest.raises(RunFailed):
        run.result()
    assert states(run) == {"bad": "failed", "slow": "succeeded", "later": later}
    assert run.resume().result() == {"bad": 2, "later": 1}
    assert len(executions(tmp_path, "slow")) == 1


@pytest.mark.parametrize("count", [0, 1, 5, 300, 1500])
def test_a_map_keeps_the_order_of_its_items(client, count):
    body = step("each", value="{{ base + item + index }}")
    tasks = [
        step("base", value=1),
        MapTask("m", over="{{ inputs.xs }}", task=body),
        step("z", value="{{ m }}"),
    ]
    assert client.run(Workflow("w", tasks), {"xs": list(range(count))}) == [1 + 2 * n for n in range(count)]


def test_a_maps_concurrency_is_a_sliding_window(client, tmp_path):
    body = step("each", tally, folder=str(tmp_path), until="{{ item }}", value="{{ index }}")
    run = client.submit(
        Workflow(
            "w", [MapTask("m", over=["first", "open", "open", "last", "open"], task=body, concurrency=2)]
        )
    )
    (tmp_path / "open").touch()
    until(lambda: executions(tmp_path, "m/3/each"))
    assert not executions(tmp_path, "m/4/each")
    (tmp_path / "last").touch()
    until(lambda: executions(tmp_path, "m/4/each"))
    assert states(run)["m/0/each"] == "running"
    (tmp_path / "first").touch()
    assert run.result() == [0, 1, 2, 3, 4]
    assert list(run.outputs()) == ["m"]


def test_resuming_a_map_reruns_only_the_item_that_failed(client, tmp_path):
    body = step("each", tally, folder=str(tmp_path), fail_first="{{ item }}")
    run = client.submit(Workflow("w", [MapTask("m", over=[0, 1, 0], task=body)], fail_fast=False))
    with pytest.raises(RunFailed) as failed:
        run.result()
    assert failed.value.task == "m/1/each"
    assert run.resume().result() == [1, 2, 1]


def test_a_map_runs_a_structure_for_each_item_and_maps_nest(client):
    inner = Workflow(
        "row", [MapTask("cells", over="{{ args[0] }}", task=step("cell", value="{{ item * 2 }}"))]
    )
    assert client.run(Workflow("w", [MapTask("rows", over=[[1, 2], [], [3]], task=inner)])) == [
        [2, 4],
        [],
        [6],
    ]


def test_a_map_over_what_is_no_list_says_so(client):
    with pytest.raises(RunFailed, match="gave a str"):
        client.run(Workflow("w", [MapTask("m", over="{{ inputs.x }}", task=step("e"))]), {"x": "abc"})


def test_a_group_gives_a_dict_by_member(client):
    group = TaskGroup("g", [step("x", value="{{ a }}"), step("y", value="{{ parent_output }}!")])
    assert client.run(Workflow("w", [step("a", value="a"), group])) == {"x": "a", "y": "a!"}


def test_a_nested_structure_sees_only_what_it_is_given(client):
    inner = Workflow(
        "inner", [step("a", value="{{ inputs.x }} {{ args[0] }} {{ inputs.secret | default('-') }}")]
    )
    outer = Workflow("w", [StructureRunTask("sub", inner, inputs={"x": "{{ inputs.x }}"}, args=["y"])])
    run = client.submit(outer, {"x": "x", "secret": "s"})
    assert run.result() == "x y -"
    assert list(run.tasks()) == ["sub", "sub/a"]


def test_a_structure_registered_on_the_workers_runs_by_name_and_version(client, monkeypatch):
    monkeypatch.setattr("stretto.definitions.structures.registered", {})
    both = [
        StructureRunTask(f"v{n}", name, inputs={"who": "you"}) for n, name in enumerate(["greet@1", "greet"])
    ]
    assert client.run(Workflow("w", both)) == {"v0": "hello you", "v1": "hi you"}
    assert client.run("greet@1", {"who": "me"}) == "hello me"
    with pytest.raises(DefinitionError, match='Did you mean "greet"'):
        client.submit("gret")


def counting_flow(limit, **options):
    count = step("count", value="{{ (count | default(0)) + 1 }}", options={"next": "more"})
    more = branch("more", f"{{{{ 'count' if count < {limit} else 'done' }}}}", ["count", "done", "unused"])
    return Flow(
        "f",
        [count, more, step("done", value="{{ count }} after {{ parent_output }}"), step("unused")],
        **options,
    )


def test_a_flow_revisits_a_task_and_history_keeps_each_visit(client):
    run = client.submit(counting_flow(3))
    assert run.result() == "3 after done"
    assert run.outputs()["count"] == 3
    assert [output for task, output in run.history() if task.path.startswith("count")] == [1, 2, 3]
    assert states(run)["unused"] == "skipped"


def test_a_flow_that_passes_max_steps_fails(client):
    with pytest.raises(RunFailed, match="max_steps=5"):
        client.run(counting_flow(100, max_steps=5))


def test_a_resume_gives_such_a_flow_as_many_steps_again(client):
    run = client.submit(counting_flow(6, max_steps=5))
    for steps in (5, 10):
        with pytest.raises(RunFailed, match="max_steps=5"):
            run.result(60)
        assert len(run.history()) == steps
        run.resume()
    assert run.result(60) == "6 after done"


def test_a_function_steers_a_flow_and_a_misspelt_name_is_an_error(client):
    flow = Flow(
        "f",
        [
            step("a", jump, to="{{ inputs.to }}", options={"next": "b"}),
            step("b"),
            step("finish", value="end"),
        ],
    )
    assert client.run(flow, {"to": "finish"}) == "end"
    assert client.run(flow, {"to": stretto.STOP}) == "jumped"
    with pytest.raises(RunFailed, match='Did you mean "finish"'):
        client.run(flow, {"to": "finnish"})
