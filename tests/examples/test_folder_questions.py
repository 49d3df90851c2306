import pytest

from examples.folder_questions import ask, place
from tests.support.documents import pdf, word

pytestmark = pytest.mark.model

POOLS = ["prompt", "prompt"]


def test_each_question_is_answered_from_its_document_and_each_document_is_embedded_once(
    client, provider, tmp_path
):
    (tmp_path / "legal").mkdir()
    (tmp_path / "legal/Lease.PDF").write_bytes(pdf("The monthly rent is 900 euros."))
    (tmp_path / "pets.docx").write_bytes(word("Cats are welcome in every flat."))
    (tmp_path / "~$pets.docx").write_bytes(b"the lock file that Word leaves")
    (tmp_path / "bins.csv").write_text("Collections;\nbin;day\nglass;Tuesday\n")
    (tmp_path / "wifi.md").write_text("# Wifi\n\nOur router stands behind a sofa.")
    provider.on("default", lambda request: request.prompt.split("\n\n")[0])
    questions = ["What is the monthly rent?", "Are cats welcome?", "Which day for a glass bin?"]

    for _ in range(2):
        rent, cats, glass = ask(client, tmp_path, questions)
        assert (
            "900 euros" in rent["answer"] and "every flat" in cats["answer"] and "Tuesday" in glass["answer"]
        )
        best = [place(found["sources"][0]) for found in (rent, cats, glass)]
        assert best == ["legal/Lease.PDF, page 1", "pets.docx", "bins.csv"]

    embedded = [text for request in provider.to("embedding") for text in request.json["input"]]
    assert len([text for text in embedded if text not in questions]) == 4
