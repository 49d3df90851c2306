"""Each tenant has its own folder under `files_url`."""

import pytest

from stretto import Agent, RunFailed
from stretto.storage.files import tenant_folder
from stretto.tools import FileManagerTool
from tests.support.provider import Reply

SETTINGS = {"private_folders": ["reports"]}


@pytest.fixture
def use(client, provider):
    def use(tenant, tool, action, user="u7", **arguments):
        provider.on(
            "default", lambda asked: "".join(asked.tool_results) or Reply(tool_calls=[(action, arguments)])
        )
        return client.run(Agent("a", tools=[tool]), {"user": user}, ["Go."], tenant=tenant, timeout=120)

    return use


@pytest.mark.parametrize("folder", ["", "users/{{ inputs.user }}"])
def test_a_tenant_neither_reads_nor_overwrites_anothers_files(use, folder):
    tool = FileManagerTool(folder)
    use("acme", tool, "write_file", path="notes.txt", content="ACME-SECRET")
    for other in ("beta", "ACME", "acme/", "..", None):
        assert "there is no file" in use(other, tool, "read_file", path="notes.txt")
        use(other, tool, "write_file", path="notes.txt", content="other")
    assert use("acme", tool, "read_file", path="notes.txt") == "ACME-SECRET"


def test_a_shared_folder_is_everyones_and_leads_into_no_tenants(use, cluster):
    shared = FileManagerTool(shared=True)
    use("acme", FileManagerTool(), "write_file", path="own.txt", content="ACME-SECRET")
    use("acme", shared, "write_file", path="faq.txt", content="for all")
    assert use("beta", shared, "read_file", path="faq.txt") == "for all"
    (cluster.home / "files/link").symlink_to(cluster.home / "files" / tenant_folder("acme"))
    for tenant, tool in (("beta", shared), (None, FileManagerTool())):
        assert "_tenants" not in use(tenant, tool, "list_files")
        for path in ("_tenants/acme/own.txt", "./_tenants//acme/own.txt", "link/own.txt"):
            assert "cannot open it" in use(tenant, tool, "read_file", path=path)
            assert "cannot open it" in use(tenant, tool, "write_file", path=path, content="other")
    assert "cannot open it" in use(None, FileManagerTool("_tenants/acme"), "list_files")


def test_a_users_name_cannot_lead_into_another_users_folder(use):
    with pytest.raises(RunFailed, match="holds a slash"):
        use("acme", FileManagerTool("users/{{ inputs.user }}"), "list_files", user="u7/letters")


def test_a_tenant_has_private_folders_of_its_own(use, cluster):
    report = cluster.home / "files" / tenant_folder("acme") / "reports/q1.txt"
    report.parent.mkdir(parents=True)
    report.write_text("ACME-REPORT")
    try:
        told = use("acme", FileManagerTool(), "read_file", path="reports/q1.txt")
    except RunFailed as error:
        told = str(error)
    assert "ACME-REPORT" not in told and ("artifact_namespace" in told or "trusted" in told)


def test_a_path_that_leads_through_a_file_is_the_models_error(use):
    use("acme", FileManagerTool(), "write_file", path="a.txt", content="text")
    assert "is a file" in use("acme", FileManagerTool(), "write_file", path="a.txt/b.txt", content="text")
