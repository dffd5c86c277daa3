"""Each SDK in a project of its own, installed by the commands in docs/sdks.md, with the scenario and the examples."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
SCENARIO = Path(__file__).with_name("scenario")
TOOLCHAINS = {"python": ("git",), "go": ("go",), "typescript": ("node", "npm"), "java": ("javac", "mvn")}
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>consumer</groupId><artifactId>consumer</artifactId><version>1</version>
  <dependencies>{}</dependencies>
</project>"""


@dataclass
class Consumer:
    scenario: list[str]
    examples: list[list[str]]


def read_code_blocks(section, language):
    """Return the code blocks in `language` under the heading `section` of docs/sdks.md."""
    text = (ROOT / "docs/sdks.md").read_text().split(f"\n## {section}\n")[1].split("\n## ")[0]
    blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert blocks, f"docs/sdks.md has no {language} under {section}"
    return blocks


def copy_checkout(target):
    """Copy the packages' non-ignored files to `target`, so that builds do not write to the checkout."""
    list_command = [
        "git",
        "ls-files",
        "-zco",
        "--exclude-standard",
        "gen",
        "sdk",
        "services",
        "pyproject.toml",
        "README.md",
    ]
    for name in filter(None, subprocess.check_output(list_command, cwd=ROOT, text=True).split("\0")):
        if (ROOT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, target / name)
    return target


def run_shell(script, directory, checkout):
    environment = os.environ | {
        "STEPROUTE": str(checkout),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "VIRTUAL_ENV": str(directory / "venv"),
        "MAVEN_OPTS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "npm_config_audit": "false",
    }
    command = ["nice", "bash", "-ec", script]
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{script}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
    return result.stdout


def build_python_consumer(directory, checkout):
    run_shell(f"uv venv --python {sys.executable} venv\nuv {read_code_blocks('Python', 'sh')[0]}", directory, checkout)
    # The examples that need the official clients run in test_python.py.
    examples = [example for example in read_code_blocks("Python", "python") if "import OpenAI" not in example]
    interpreter = str(directory / "venv/bin/python")
    return Consumer(
        [interpreter, str(SCENARIO / "scenario.py")], [[interpreter, "-c", example] for example in examples]
    )


def build_go_consumer(directory, checkout):
    for program, source in (
        ("scenario", (SCENARIO / "scenario.go").read_text()),
        ("example", *read_code_blocks("Go", "go")),
    ):
        (directory / program).mkdir()
        (directory / program / "main.go").write_text(source)
    run_shell(f"go mod init consumer\n{read_code_blocks('Go', 'sh')[0]}\ngo build -o bin/ ./...", directory, checkout)
    assert not run_shell('gofmt -l "$STEPROUTE/sdk/go"', directory, checkout)
    return Consumer([str(directory / "bin/scenario")], [[str(directory / "bin/example")]])


def build_typescript_consumer(directory, checkout):
    shutil.copy(SCENARIO / "scenario.ts", directory)
    (directory / "example.ts").write_text(*read_code_blocks("TypeScript", "typescript"))
    (directory / "package.json").write_text(
        '{"type": "module", "dependencies": {"@opentelemetry/context-async-hooks": "2", "@types/node": "26"}}'
    )
    tsc = '"$STEPROUTE/sdk/typescript/node_modules/.bin/tsc" --strict --module nodenext --types node *.ts'
    # Delete the sources, to show that the installed package does not depend on them.
    run_shell(f'{read_code_blocks("TypeScript", "sh")[0]}\n{tsc}\nrm -r "$STEPROUTE"/*/typescript', directory, checkout)
    return Consumer(["node", str(directory / "scenario.js")], [["node", str(directory / "example.js")]])


def build_java_consumer(directory, checkout):
    shutil.copy(SCENARIO / "Scenario.java", directory)
    (directory / "Example.java").write_text(*read_code_blocks("Java", "java"))
    (directory / "pom.xml").write_text(POM.format(*read_code_blocks("Java", "xml")))
    resolve_command = (
        "mvn org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath -Dmdep.outputFile=classpath"
    )
    compile_command = 'javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -cp "$(cat classpath)" *.java'
    run_shell(f"{read_code_blocks('Java', 'sh')[0]}\n{resolve_command}\n{compile_command}", directory, checkout)
    classpath = os.pathsep.join([str(directory), (directory / "classpath").read_text()])
    java_command = ["java", "-XX:TieredStopAtLevel=1", "-cp", classpath]
    return Consumer([*java_command, "Scenario"], [[*java_command, "Example"]])


BUILDERS = {
    "go": build_go_consumer,
    "java": build_java_consumer,
    "typescript": build_typescript_consumer,
    "python": build_python_consumer,
}
