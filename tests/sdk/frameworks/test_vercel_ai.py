import pytest

from tests.sdk import consumers
from tests.sdk.frameworks.checks import DELEGATION_TREE, assert_outcomes, assert_trees, read_recipe, run_program

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def project(gateway, ai_sdk_directory, tmp_path_factory):
    """A directory with the packed client, the AI SDK, and the compiled test agents and recipe."""
    (ai_sdk_directory / "recipe.ts").write_text(read_recipe(gateway, "Vercel AI SDK"))
    tsc = '"$STEPROUTE/sdk/typescript/node_modules/.bin/tsc" --strict --skipLibCheck --module nodenext --types node'
    script = f"{consumers.read_code_blocks('TypeScript', 'sh')[0]}\n{tsc} *.ts"
    consumers.run_shell(script, ai_sdk_directory, consumers.copy_checkout(tmp_path_factory.mktemp("checkout")))
    return ai_sdk_directory


async def test_concurrent_runs_are_separate_trees(gateway, project):
    await run_program(gateway, "node", project / "agent.js", "trees")
    await assert_trees(gateway, DELEGATION_TREE)


async def test_tool_results_and_output_validation_are_reported(gateway, project):
    await run_program(gateway, "node", project / "agent.js", "outcomes")
    await assert_outcomes(gateway, "failing", [{"tool_executed": False}, {}])
    await assert_outcomes(gateway, "working", [{"tool_executed": True}, {}])
    await assert_outcomes(gateway, "extract", [{"json_valid": True}, {"json_valid": False}])
    await assert_trees(gateway, {"review": ("", 1)}, 1, agent="José")


async def test_documented_recipe_runs(gateway, project):
    output = await run_program(gateway, "node", project / "recipe.js")
    assert output.split() == await assert_outcomes(gateway, "reply", [{}])
