"""Score a model, or finished outputs, on a folder of photos, with or without ground truth."""

import argparse
from pathlib import Path
from statistics import fmean

from tpcnet.cli.console import note, print_table, progress_bar
from tpcnet.cli.options import add_enhancer_options, make_enhancer
from tpcnet.core.files import check_output, json_number, write_json
from tpcnet.core.pixels import Image
from tpcnet.errors import TPCNetError, UnavailableError, require_training_tools
from tpcnet.media.formats import format_of_name
from tpcnet.media.sheets import thumbnail, write_sheet

_WITH_TRUTH, _WITHOUT_TRUTH = ("psnr", "ssim", "lpips", "lpips-vgg"), ("niqe", "musiq", "pi")
_SHEET_ROWS = 24


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="paired folders, or just photos")
    parser.add_argument(
        "--outputs", type=Path, help="score these finished outputs, and run no model"
    )
    parser.add_argument(
        "--metrics",
        nargs="+",
        choices=_WITH_TRUTH + _WITHOUT_TRUTH,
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
    if options.outputs and (options.model or options.strength != 1):
        raise TPCNetError("--outputs runs no model; leave out --model and --strength")
    require_training_tools("eval")
    from tpcnet.evaluation.metrics import load_metric
    from tpcnet.evaluation.scoring import find_items, score

    items = find_items(options.data, options.outputs, options.well_lit)
    paired = items[0].truth is not None
    names = options.metrics or (_WITH_TRUTH[:3] if paired else _WITHOUT_TRUTH)
    if not paired and (options.scale_to_truth or set(names) & set(_WITH_TRUTH)):
        raise TPCNetError(f"{options.data} has no ground truth; use {', '.join(_WITHOUT_TRUTH)}")
    read = [path for item in items for path in (item.given, item.truth, item.finished) if path]
    for output in filter(None, (options.json, options.sheet)):
        check_output(output, filter(None, [*read, options.model, options.niqe_model]))
    if options.sheet:
        format_of_name(options.sheet)
    enhancer = None if options.outputs else make_enhancer(options)

    metrics = {}
    for name in names:
        try:
            metrics[name] = load_metric(name, options.niqe_model)
        except UnavailableError as error:
            if options.metrics:
                raise
            note(f"leaving out {name}: {error}")
    if not metrics:
        raise UnavailableError("no metric is usable here; see above")

    scores = {}
    sheet: list[list[Image]] = []
    for index, item in enumerate(progress_bar(items, unit="photo")):
        scores[item.name], row = score(item, enhancer, metrics, options.scale_to_truth)
        if options.sheet and index * _SHEET_ROWS // len(items) >= len(sheet):
            sheet.append(list(map(thumbnail, row)))
    mean = {name: fmean(each[name] for each in scores.values()) for name in metrics}

    label = f"mean of {len(items)}" + ", SCALED TO GROUND TRUTH" * options.scale_to_truth
    rows = [
        [name, *(f"{value:.3f}" for value in each.values())]
        for name, each in [*scores.items(), (label, mean)]
    ]
    print_table([["image", *metrics], *rows])
    if options.json:
        results = {
            "model": enhancer
            and {"file": enhancer.source.path.name, "runs_on": str(enhancer.choice)},
            "strength": options.strength,
            "scaled_to_ground_truth": options.scale_to_truth,
            "mean": _for_json(mean),
            "images": {name: _for_json(each) for name, each in scores.items()},
        }
        write_json(options.json, results)
    if options.sheet:
        write_sheet(sheet, options.sheet)


def _for_json(scores: dict[str, float]) -> dict[str, float | None]:
    return {name: json_number(value) for name, value in scores.items()}
