import random

from hypothesis import given, settings
from hypothesis import strategies as st

from stretto import CodeExecutionTask, PromptTask, Workflow
from stretto.graph import planner
from stretto.graph.compile import graph_of
from stretto.graph.planner import Start, plan


def workflow(parents, light=()):
    def task(n):
        after = [f"t{parent}" for parent in parents[n]]
        return (
            CodeExecutionTask(f"t{n}", "m.f", after=after)
            if n in light
            else PromptTask(f"t{n}", "", after=after)
        )

    return Workflow("w", [task(n) for n in range(len(parents))])


@st.composite
def graphs(draw):
    """Mostly lines and joins, for those are what chains and chords are made of."""
    parents = []
    for n in range(draw(st.integers(1, 40))):
        earlier = st.sets(st.integers(0, n - 1), max_size=4) if n else st.just(set())
        parents.append(draw(st.one_of(earlier, st.just({n - 1} if n else set()))))
    return graph_of(workflow(parents, draw(st.sets(st.integers(0, 40)) | st.just(range(40)))))


def waits(canvas):
    """For each step of a canvas, the steps that Celery makes it wait for."""
    found, header = {}, set()
    for chain in [*canvas.chains, canvas.body]:
        before = set(header) if chain is canvas.body else set()
        for link in chain:
            start = set(before)
            for path in link.steps:
                found[path] = start if link.independent else set(before)
                before.add(path)
        header |= before
    return found


@settings(max_examples=150)
@given(graphs(), st.integers(0, 2**32))
def test_each_task_runs_once_after_its_parents_and_waits_for_nothing_else(graph, seed):
    rng, done, planned = random.Random(seed), [], {}
    while len(done) < len(graph.nodes):
        ready = [n for n in graph.nodes.values() if n.id not in planned and set(n.parents) <= set(done)]
        for canvas in plan(graph, [Start(node.id, node.pool) for node in ready]):
            for path, awaited in waits(canvas).items():
                assert path not in planned, "planned twice"
                assert awaited <= set(graph.ancestors(path)), "it waits for a step that it does not depend on"
                planned[path] = awaited
        deliverable = [path for path, awaited in planned.items() if path not in done and awaited <= set(done)]
        path = rng.choice(deliverable)
        assert set(graph.nodes[path].parents) <= set(done), "it would start before a parent has finished"
        done.append(path)
    assert sorted(done) == sorted(graph.nodes)


def first_plan(parents, light=()):
    graph = graph_of(workflow(parents, light))
    return plan(graph, [Start(node.id, node.pool) for node in graph.roots])


def test_a_long_line_is_cut_into_chains_so_that_no_message_carries_a_long_tail():
    [canvas] = first_plan([[n - 1] if n else [] for n in range(100)])
    assert [link.steps for link in canvas.chains[0]] == [[f"t{n}"] for n in range(planner.MAX_LINKS)]


def test_a_join_whose_arms_differ_in_length_is_one_chord():
    [canvas] = first_plan([[], [0], [], [1, 2]])
    assert [[link.steps for link in chain] for chain in canvas.chains] == [[["t0"], ["t1"]], [["t2"]]]
    assert canvas.body[0].steps == ["t3"]


def test_model_steps_never_share_a_message_however_wide_the_fan():
    canvases = first_plan([*([] for _ in range(1000)), range(1000)])
    assert [(len(c.chains), len(c.chains[0][0].steps), c.body) for c in canvases] == [(1, 1, [])] * 1000
