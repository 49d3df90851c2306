import pytest

from examples import grammar
from tests.support.scripts import calls, last_result, namespace_in, said, script

pytestmark = pytest.mark.model

CORRECTED = "He and I go to the shop."


def test_the_chat_agent_reads_its_sub_agents_result_through_memory(client, provider):
    def query(request):
        return calls("query", query="Who goes?", artifact_namespace=namespace_in(last_result(request)))

    wrong = "Me and him goes to the shop."
    requests = script(
        provider, calls("Grammar_Agent", input=wrong), CORRECTED, query, "He and I.", last_result, "Welcome."
    )
    assert client.run(grammar.chat, {"user": "ana"}, [f"Correct: {wrong}"]) == "He and I."
    assert requests[1].prompt == wrong
    assert [CORRECTED.encode() in request.body for request in requests] == [False, False, False, True, False]

    client.run(grammar.chat, {"user": "ana"}, ["Thanks."])
    shown = said(requests[-1])
    assert (shown[1], shown[-2:]) == (f"Correct: {wrong}", ["He and I.", "Thanks."])
    handle = requests[-1].tool_results[0]
    assert "artifact_namespace" in handle and CORRECTED.encode() not in requests[-1].body
