"""Tools that read memory for a model, so that the content stays out of its prompt."""

from collections.abc import Iterator

from stretto.definitions.base import Rules, Tool
from stretto.definitions.fields import ChatAlias, Count, Data, EmbeddingAlias, Schema, Template, Value
from stretto.definitions.retrieval import RerankAlias
from stretto.definitions.text import Columns, RowFormat, shape_problems


class ReadingTool(Tool, frozen=True, kw_only=True):
    model: ChatAlias = "default"
    params: Data = {}
    rules: Rules = ()
    max_tokens: Count | None = None


class SearchingTool(ReadingTool, frozen=True, kw_only=True):
    limit: Count = 5
    embedding: EmbeddingAlias = "embedding"
    rerank: RerankAlias | None = None
    where: Value = None


class QueryTool(SearchingTool, frozen=True, tag="query"):
    """Have `model` answer a question from the `limit` nearest chunks of a namespace or a collection."""


class RagTool(SearchingTool, frozen=True, tag="rag"):
    """Have `model` answer a question from `sources`. `description` tells the agent what they hold."""

    sources: Value
    description: str = "Search the knowledge base."
    name: str = "search"


class PromptSummaryTool(ReadingTool, frozen=True, tag="prompt_summary"):
    """Have `model` summarise a namespace or a text."""


class ExtractionTool(ReadingTool, frozen=True, kw_only=True, tag="extraction"):
    """Have `model` extract from a namespace or a text. With no shape given, the agent names the columns."""

    columns: Columns = ()
    output_schema: Schema | None = None
    format: RowFormat = "rows"
    name: str = "extract"

    def problems(self) -> Iterator[str]:
        return shape_problems(self.columns, self.output_schema, self.format)


class FileManagerTool(Tool, frozen=True, tag="file_manager"):
    """List, read and write files in `folder`, which lies inside the workers' `files_url`.

    Each tenant has a folder of its own there, and `folder` lies in that unless it is `shared`.
    """

    folder: Template = ""
    read_only: bool = False
    shared: bool = False
