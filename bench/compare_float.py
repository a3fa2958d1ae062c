"""Checks float models of many kinds against ONNX Runtime, and times them beside it and OpenVINO.

Prints a Markdown table. Goes on past a model that fails, and then exits with status 1.
"""

import argparse
import sys
from pathlib import Path

import environment
import float_report
from command_line import parse_with_paths, positive, run_command
from float_measure import Job, measure
from pretrained_models import PRETRAINED_MODELS
from seeded_models import SEEDED_MODELS
from wild_models import WILD_MODELS

GROUPS = {"pretrained": PRETRAINED_MODELS, "seeded": SEEDED_MODELS, "wild": WILD_MODELS}
MODELS = {model.name: model for group in GROUPS.values() for model in group}

HELP = """\
DIR holds:
  photos/*.jpg, coco/*.jpg   photographs, for classifiers and for detectors
  speech/*.flac              clips at 16 kHz
  speech/transcripts.tsv     a clip's file name first and its text last, split on tabs
  sst2/dev.tsv               a header, then a sentence and its label
  onnx_wild/NAME/model.onnx  each of the wild models; mnist_cntk with its test_data_set_N/, and
                             tract_lgbm_classifier_tensor with its io.npz

Exported models, inputs, and ONNX Runtime's outputs and best settings are made once and kept under
$QUENCH_CACHE (default ~/.cache/quench). Delete data/ and peers/ there if the data changes."""


def parse_arguments() -> argparse.Namespace:
    groups = "\n".join(f"  {x}: {' '.join(m.name for m in group)}" for x, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"NAME is a model or a group:\n{groups}\n\n{HELP}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="DIR", help="laid out as described below")
    add("--models", nargs="+", choices=[*GROUPS, *MODELS], metavar="NAME", help="default: all")
    add("--threads", nargs="+", type=positive, default=[1, 2], metavar="N", help="default 1 2")
    add("--rounds", type=positive, default=3, metavar="N", help="default 3")
    add("--check-only", action="store_true", help="time nothing")
    add("--tune", choices=("off", "fast", "max"), default="fast", help="default fast")
    return parse_with_paths(parser)


def model_names(words: list[str]) -> list[str]:
    names = []
    for word in words:
        names += [model.name for model in GROUPS[word]] if word in GROUPS else [word]
    return list(dict.fromkeys(names))


def run(arguments: argparse.Namespace) -> None:
    environment.disable_telemetry()
    job = Job(
        program=arguments.quench.absolute(),
        data=arguments.data,
        tune=arguments.tune,
        threads=sorted(set(arguments.threads)),
        rounds=0 if arguments.check_only else arguments.rounds,
    )
    results = []
    for name in model_names(arguments.models or list(GROUPS)):
        results.append(measure(MODELS[name], job))
        if results[-1].error:
            environment.progress(f"{name} failed: {results[-1].error}")
        if arguments.json:
            arguments.json.write_text(float_report.as_json(results, job))
    print(float_report.markdown(results, job))
    if any(result.error for result in results):
        sys.exit(1)


if __name__ == "__main__":
    run_command(lambda: run(parse_arguments()))
