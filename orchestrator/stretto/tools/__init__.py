"""The built-in tools."""

from stretto.definitions.base import FunctionTool
from stretto.definitions.containers import StructureRunTool
from stretto.tools.arithmetic import CalculatorTool, DateTimeTool
from stretto.tools.code import CodeInterpreterTool
from stretto.tools.mcp import MCPTool
from stretto.tools.media import (
    AudioTranscriptionTool,
    ImageQueryTool,
    InpaintingImageGenerationTool,
    OutpaintingImageGenerationTool,
    PromptImageGenerationTool,
    TextToSpeechTool,
    VariationImageGenerationTool,
)
from stretto.tools.memory import ExtractionTool, FileManagerTool, PromptSummaryTool, QueryTool, RagTool
from stretto.tools.web import RestApiTool, WebScraperTool, WebSearchTool
from stretto.tools.workspace import WorkspaceTool

__all__ = [
    "AudioTranscriptionTool",
    "CalculatorTool",
    "CodeInterpreterTool",
    "DateTimeTool",
    "ExtractionTool",
    "FileManagerTool",
    "FunctionTool",
    "ImageQueryTool",
    "InpaintingImageGenerationTool",
    "MCPTool",
    "OutpaintingImageGenerationTool",
    "PromptImageGenerationTool",
    "PromptSummaryTool",
    "QueryTool",
    "RagTool",
    "RestApiTool",
    "StructureRunTool",
    "TextToSpeechTool",
    "VariationImageGenerationTool",
    "WebScraperTool",
    "WebSearchTool",
    "WorkspaceTool",
]
