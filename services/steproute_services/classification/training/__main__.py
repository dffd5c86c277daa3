"""`python -m steproute_services.classification.training FILE...`: refit the shipped weights, or cross-validate."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import click

from steproute_services.classification.evaluation import Scores
from steproute_services.classification.prompt_files import LabelledPrompt, read_prompts
from steproute_services.classification.steps import model
from steproute_services.classification.steps.classifier import StepClassifier
from steproute_services.classification.training.examples import convert_to_examples, generate_builtin_examples
from steproute_services.classification.training.fit import fit_weights
from steproute_services.common.json_lines import DataFileError


def _cross_validate_by_source(prompts: Sequence[LabelledPrompt]) -> dict[str, list[tuple[str, str]]]:
    """Return each source's (true, predicted) classes, from a model fitted without that source."""
    builtin_examples = list(generate_builtin_examples())
    pairs = {}
    for source in sorted({prompt.source for prompt in prompts}):
        weights = fit_weights(
            [*builtin_examples, *convert_to_examples([prompt for prompt in prompts if prompt.source != source])]
        )
        classify = StepClassifier(model.StepModel(weights)).classify
        pairs[source] = [(row.step_class, classify(row.to_sample())) for row in prompts if row.source == source]
    return pairs


@click.command()
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--cross-validate", is_flag=True, help="Score each source by a model fitted without it; write nothing.")
def main(files: tuple[Path, ...], cross_validate: bool) -> None:
    """Fits the step classifier to its own prompts and those of FILES."""
    try:
        by_file = {file: read_prompts(file) for file in files}
    except DataFileError as error:
        raise click.ClickException(str(error)) from None
    prompts = [*chain(*by_file.values())]
    if cross_validate:
        pairs = _cross_validate_by_source(prompts)
        for file, labelled in by_file.items():
            scores = Scores(pair for source in {prompt.source for prompt in labelled} for pair in pairs[source])
            for name, metric in scores.compute_summary_metrics().items():
                click.echo(f"{file.name} {name}: {'-' if metric is None else format(metric, '.1%')}")
        return
    weights = fit_weights([*generate_builtin_examples(), *convert_to_examples(prompts)])
    rows = [[name if isinstance(name, str) else " ".join(name), *map(str, row)] for name, row in weights.items()]
    path = Path(model.__file__).with_name("weights.tsv")
    path.write_text("".join("\t".join(row) + "\n" for row in [["feature", "attention", *model.CLASSES], *sorted(rows)]))
    click.echo(f"Wrote {len(rows)} features to {path}.")


if __name__ == "__main__":
    main()
