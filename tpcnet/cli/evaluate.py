"""Score a model, or finished outputs, on a folder of photos, with or without ground truth."""

import argparse
from pathlib import Path

from tpcnet.cli.console import print_table, showing_progress
from tpcnet.cli.options import add_enhancer_options, arguments_for
from tpcnet.evaluation.evaluate import METRICS, evaluate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="paired folders, or just photos")
    parser.add_argument(
        "--outputs", type=Path, help="score these finished outputs, and run no model"
    )
    parser.add_argument(
        "--metrics",
        nargs="+",
        choices=METRICS,
        help="default: psnr ssim lpips with ground truth, niqe musiq pi without",
    )
    parser.add_argument("--json", type=Path, help="write every score here")
    parser.add_argument("--sheet", type=Path, help="write a contact sheet here (.jpg or .png)")
    parser.add_argument(
        "--well-lit", action="store_true", help="score ground truths against themselves"
    )
    parser.add_argument(
        "--scale-to-truth",
        action="store_true",
        help="match each result's mean to its ground truth's; flatters by 2 to 5 dB",
    )
    parser.add_argument("--niqe-model", type=Path, help="a local niqe_pris_params.npz")
    add_enhancer_options(parser)


def run(options: argparse.Namespace) -> None:
    with showing_progress("photo") as show:
        result = evaluate(**arguments_for(evaluate, options), on_progress=show)
    label = f"mean of {len(result.images)}" + ", SCALED TO GROUND TRUTH" * result.scaled_to_truth
    rows = [
        [name, *(f"{value:.3f}" for value in scores.values())]
        for name, scores in [*result.images.items(), (label, result.mean)]
    ]
    print_table([["image", *result.mean], *rows])
