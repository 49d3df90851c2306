"""QueryTool, RagTool, PromptSummaryTool and ExtractionTool. Only their own model reads the content."""

from typing import Any

from stretto.storage.namespaces import citation
from stretto.tools.memory import ExtractionTool, PromptSummaryTool, QueryTool, RagTool, SearchingTool
from stretto_memory.collections import metadata
from stretto_workers.pools.prompt import retrieval, text
from stretto_workers.pools.prompt.instructions import rule_lines
from stretto_workers.step.actions import Action, parameters, text_or_artifact
from stretto_workers.step.registry import executes
from stretto_workers.step.step import Step

_QUESTION = {"query": "A whole question."}
_NAMESPACE = {"artifact_namespace": "The artifact_namespace of the content in memory."}
_EITHER = _NAMESPACE | {"text": "Or else, the text itself."}


def _answer(step: Step, tool: SearchingTool, query: str, sources: Any, where: Any) -> dict[str, Any]:
    return retrieval.answer(
        step,
        query,
        sources,
        model=tool.model,
        embedding=tool.embedding,
        limit=tool.limit,
        rerank=tool.rerank,
        system="\n".join(rule_lines(tool.rules)),
        max_tokens=tool.max_tokens,
        params=tool.params,
        where=where,
    )


@executes(QueryTool)
def query(tool: QueryTool, step: Step) -> list[Action]:
    def call(step: Step, arguments: dict[str, Any]) -> Any:
        where = metadata.checked(step.value(tool.where), "where")
        source, where = step.memory.resolve_filtered(arguments["artifact_namespace"], where)
        return _answer(step, tool, arguments["query"], source, where)["answer"]

    description = "Answer a question about content that is stored in memory."
    return [Action("query", description, parameters(_QUESTION | _NAMESPACE), call)]


@executes(RagTool)
def rag(tool: RagTool, step: Step) -> list[Action]:
    def call(step: Step, arguments: dict[str, Any]) -> dict[str, Any]:
        found = _answer(step, tool, arguments["query"], step.value(tool.sources), step.value(tool.where))
        return found | {"sources": list(dict.fromkeys(map(citation, found["sources"])))}

    return [Action(tool.name, tool.description, parameters(_QUESTION), call)]


@executes(PromptSummaryTool)
def summary(tool: PromptSummaryTool, step: Step) -> list[Action]:
    def call(step: Step, arguments: dict[str, Any]) -> str:
        return text.summarise(step, tool, text_or_artifact(step, arguments, "text"))

    return [Action("summarize", "Summarise content in memory, or a text.", parameters({}, _EITHER), call)]


@executes(ExtractionTool)
def extraction(tool: ExtractionTool, step: Step) -> list[Action]:
    def call(step: Step, arguments: dict[str, Any]) -> Any:
        columns = arguments.get("columns", tool.columns)
        content = text_or_artifact(step, arguments, "text")
        return text.extract(step, tool, content, columns, tool.output_schema, tool.format)

    schema = parameters({}, _EITHER)
    fields = tool.columns or (tool.output_schema or {}).get("properties", ())
    if not tool.columns and tool.output_schema is None:
        names = {"type": "array", "items": {"type": "string"}, "minItems": 1, "uniqueItems": True}
        schema["properties"]["columns"] = names | {"description": "The fields of each record."}
        schema["required"].append("columns")
    records = f"records ({', '.join(fields)})" if fields else "records"
    return [Action(tool.name, f"Extract {records} from content in memory, or from a text.", schema, call)]
