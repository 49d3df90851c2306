"""Questions over a folder of documents.

    python examples/folder_questions.py FOLDER "First question?" "Second question?"

The folder is synced into a collection, so a later call embeds only what has changed. The questions are
answered in parallel, each with the documents, pages and headings that it drew on.
"""

import hashlib
import sys
from pathlib import Path

from stretto import Client, MapTask, RagTask, Stored, StrettoError, Workflow

folder_questions = Workflow(
    "folder_questions",
    [
        MapTask(
            "answers",
            over="{{ inputs.questions }}",
            task=RagTask("answer", "{{ item }}", sources="{{ inputs.collection }}", limit=3, max_tokens=300),
            concurrency=8,
        )
    ],
)


def ask(client: Client, folder: Path, questions: list[str]) -> list[dict]:
    name = "folder-" + hashlib.sha256(bytes(folder.resolve())).hexdigest()[:12]
    documents = client.memory.collection(name)
    for path, reason in documents.sync(folder).failed.items():
        print(f"skipped {path}: {reason}", file=sys.stderr)
    if not documents.ids():
        raise StrettoError(f"{folder} holds no document that can be read. Check the path.")
    return client.run(folder_questions, {"collection": Stored(name), "questions": questions})


def place(hit: dict) -> str:
    return ", ".join(filter(None, [hit["source"], hit["page"] and f"page {hit['page']}", hit["heading"]]))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    questions = sys.argv[2:]
    try:
        with Client.local() as client:
            answers = ask(client, Path(sys.argv[1]), questions)
    except StrettoError as error:
        sys.exit(str(error))
    for question, found in zip(questions, answers, strict=True):
        cited = dict.fromkeys(map(place, found["sources"]))
        print(f"{question}\n{found['answer']}\n(from {'; '.join(cited)})\n")
