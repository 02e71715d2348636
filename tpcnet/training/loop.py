"""The training loop: it fits its schedule to a budget, and resumes wherever it was stopped."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from statistics import fmean, median
from typing import Any

import filelock

from tpcnet.core.config import SIDE_MULTIPLE, ModelConfig
from tpcnet.core.files import check_output, sha256
from tpcnet.errors import TPCNetError
from tpcnet.media.pairs import Pair, find_pairs, photos_under
from tpcnet.model import save_checkpoint
from tpcnet.training.balance import balanced
from tpcnet.training.cluster import Cluster, join_cluster
from tpcnet.training.data.archive import unpacking
from tpcnet.training.data.batches import Batches
from tpcnet.training.data.scenes import hold_out
from tpcnet.training.data.store import PairStore
from tpcnet.training.job import Job
from tpcnet.training.learner import Learner, fresh_model, has_fast_bf16
from tpcnet.training.progress import Progress, TrainingResult
from tpcnet.training.recipe import Recipe
from tpcnet.training.state import State, explaining_damaged_state, load_state, save_state
from tpcnet.training.validation import WELL_LIT, plot_curves, validate

log = logging.getLogger(__name__)

_LENGTH_SETTINGS = ("minutes", "steps", "epochs")  # these alone may change when a run resumes
_MAX_OVERFLOWS_IN_A_ROW = 20
_LOSS_WINDOW = 20


def train(job: Job, on_step: Callable[[Progress], None] = lambda _: None) -> TrainingResult:
    """Run `job`, or what is left of it. Only the leading process calls `on_step`."""
    started = time.monotonic()
    if job.recipe.crop % SIDE_MULTIPLE or job.recipe.crop < 2 * SIDE_MULTIPLE:
        raise TPCNetError(f"the crop must be a multiple of 8, from 16 up, not {job.recipe.crop}")
    for name in ("last", "best"):
        check_output(job.weights_path(name), [job.init] if job.init else [])
        if job.weights_path(name).exists() and not job.state_path.exists():
            raise TPCNetError(f"{job.output} already holds weights; choose another folder with -o")
    with ExitStack() as stack:
        on_disk = stack.enter_context(unpacking())
        sets = [find_pairs(on_disk(root), "train") for root in job.data]
        photos = [Pair(path, path) for root in job.photos for path in photos_under(on_disk(root))]
        cluster = stack.enter_context(join_cluster(job.device))
        if cluster.leads:
            job.output.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(job.output / ".lock", timeout=0))
            except filelock.Timeout as error:
                raise TPCNetError(f"another run is writing to {job.output}; stop it") from error
        progress = _Run(job, sets, photos, cluster).until_done(started, on_step)
    last, best = job.weights_path("last"), job.weights_path("best")
    return TrainingResult(last, best if best.exists() else None, progress, cluster.leads)


class _Run:
    def __init__(
        self, job: Job, sets: list[list[Pair]], photos: list[Pair], cluster: Cluster
    ) -> None:
        self.job, self.cluster, self.recipe = job, cluster, job.recipe
        self.origin = {
            "data": [_fingerprint(pairs) for pairs in (*sets, photos) if pairs],
            "first weights": job.init and sha256(job.init.read_bytes()),
            "number of processes": cluster.size,
        }
        model = job.init_model or fresh_model(job.config, self.recipe.seed)
        saved = cluster.agree(self._saved_state() if cluster.leads else None)
        if saved:
            self._check_same_run(saved, model.config)

        cuts = [hold_out(pairs, self.recipe.validation_share) for pairs in sets]
        self.held_out = {
            f"{index + 1}: {root.resolve().name}": held
            for index, (root, (_, held)) in enumerate(zip(job.data, cuts, strict=True))
            if held
        }
        kept_photos, self.held_photos = _hold_out_photos(photos, self.recipe.validation_share)
        self.store = PairStore([kept for kept, _ in cuts], cluster.device, self.recipe, kept_photos)
        self.batches = Batches(self.store, self.recipe, cluster)
        self.steps_per_epoch = math.ceil(len(self.store) / (self.recipe.batch * cluster.size))

        # FP16 is no substitute: the network's sums over a whole crop can overflow it.
        bf16 = job.precision == "bf16" or (
            job.precision == "auto" and has_fast_bf16(cluster.device)
        )
        cuda_graph = job.cuda_graph and cluster.device.type == "cuda" and not cluster.launched
        self.learner = Learner(
            model,
            self.recipe,
            cluster.device,
            bf16=bf16,
            compiled=job.compiled,
            cuda_graph=cuda_graph,
        )
        self.progress = saved.progress if saved else Progress()
        if saved:
            with explaining_damaged_state(job.state_path):
                self.learner.restore(saved.groups)
        if saved is None or _length(saved.recipe) != _length(self.recipe):
            by_epochs = self.recipe.epochs * self.steps_per_epoch
            self.progress.total_steps = max(self.progress.step, self.recipe.steps or by_epochs)
        if cluster.leads:
            log.info(
                "training on %d pairs, with %d held out, on %s in %s, from step %d",
                len(self.store),
                sum(map(len, self.held_out.values())),
                cluster.device,
                "BF16" if bf16 else "FP32",
                self.progress.step,
            )
            if photos:
                log.info(
                    "and on %d photos, with %d held out", len(kept_photos), len(self.held_photos)
                )

    def until_done(self, started: float, on_step: Callable[[Progress], None]) -> Progress:
        job, progress = self.job, self.progress
        if progress.finished and self.cluster.leads:
            self._publish()
        deadline = started + 60 * (job.pause_after_minutes or math.inf)
        durations: deque[float] = deque(maxlen=50)
        losses: deque[float] = deque(maxlen=_LOSS_WINDOW)
        last_saved = last_step = time.monotonic()
        overflows, paused, warm = 0, False, False
        closing = 0.0  # how long the last validation and save took, as the final ones will
        while not (progress.finished or paused):
            loss = self._step()
            overflows = overflows + 1 if math.isnan(loss) else 0
            if overflows == _MAX_OVERFLOWS_IN_A_ROW:
                raise TPCNetError(
                    f"training diverged at step {progress.step}; start again in another folder "
                    "with a lower --learning-rate"
                )
            if not overflows:
                losses.append(loss)

            now = time.monotonic()
            if warm:  # a process's first step is mostly compiling, which is not training time
                durations.append(now - last_step)
                progress.seconds += now - last_step
            warm = True
            last_step = now
            spent = now - started + closing if job.wall_clock else progress.seconds
            plan = self._planned_steps(durations, spent), now > deadline
            progress.total_steps, paused = self.cluster.agree(plan)
            if not self.cluster.leads:
                continue
            if losses and (progress.step % _LOSS_WINDOW == 0 or progress.finished):
                progress.losses.append((progress.step, fmean(losses)))
            on_step(progress)
            validated = self._validate_if_due()
            if (
                validated
                or paused
                or progress.finished
                or now - last_saved > job.checkpoint_seconds
            ):
                self._save()
                last_saved = now
                last_step = time.monotonic()  # nor is validating or saving
                closing = last_step - now
        return progress

    def _step(self) -> float:
        recipe, progress = self.recipe, self.progress
        dark, lit = self.batches.at(progress.step)
        rate = recipe.rate_at(progress.step, progress.total_steps, self.steps_per_epoch)
        progress.step += 1
        return self.learner.step(dark, lit, progress.step, rate)

    def _planned_steps(self, durations: deque[float], spent: float) -> int:
        """With a time budget, as many as fit."""
        progress = self.progress
        if self.recipe.minutes is None:
            return progress.total_steps
        remaining = 60 * self.recipe.minutes - spent
        if not durations or (remaining > 0 and len(durations) < 5):
            return max(progress.total_steps, progress.step + 1)
        return progress.step + max(0, int(remaining / median(durations)))

    def _validate_if_due(self) -> bool:
        job, progress = self.job, self.progress
        previous = progress.validations[-1]["step"] if progress.validations else 0
        due = (progress.step - previous) * job.validations >= progress.total_steps
        if not ((self.held_out or self.held_photos) and (due or progress.finished)):
            return False
        average = self.learner.average.eval()
        scores = validate(
            average,
            self.held_out,
            self.held_photos,
            self.recipe.max_side,
            job.output / "samples.jpg",
        )
        report = ", ".join(f"{label} {score:.2f} dB" for label, score in scores.items())
        log.info("step %d, held out: %s", progress.step, report)
        progress.validations.append({"step": progress.step} | scores)
        return True

    def _save(self) -> None:
        config, tensors = self.learner.model.config, self.learner.tensors()
        save_state(
            State(config, self.recipe, self.origin, self.progress, tensors), self.job.state_path
        )
        self._publish()

    def _publish(self) -> None:
        """What follows from the state alone, so that resuming repairs a kill in between."""
        job, progress = self.job, self.progress
        weights = balanced(self.learner.average)
        save_checkpoint(weights, job.weights_path("last"))
        best = max(progress.validations, key=_dark_score, default=None)
        if best and best["step"] == progress.step:
            save_checkpoint(weights, job.weights_path("best"))
        if progress.losses:
            plot_curves(progress, job.output / "curves.png")

    def _saved_state(self) -> State | None:
        return load_state(self.job.state_path) if self.job.state_path.exists() else None

    def _check_same_run(self, saved: State, config: ModelConfig) -> None:
        before = asdict(saved.recipe) | asdict(saved.config) | saved.origin
        now = asdict(self.recipe) | asdict(config) | self.origin
        changed = [
            name for name in now if name not in _LENGTH_SETTINGS and now[name] != before[name]
        ]
        if changed:
            raise TPCNetError(
                f"{self.job.output} holds a run that differs in {', '.join(changed)}; "
                "repeat its command to resume it, or choose another folder with -o"
            )


def _hold_out_photos(photos: list[Pair], share: float) -> tuple[list[Path], list[Path]]:
    kept, held = hold_out(photos, share) if photos else ([], [])
    return [pair.lit for pair in kept], [pair.lit for pair in held]


def _dark_score(scores: dict[str, float]) -> float:
    return sum(score for label, score in scores.items() if label not in ("step", WELL_LIT))


def _length(recipe: Recipe) -> list[Any]:
    return [getattr(recipe, name) for name in _LENGTH_SETTINGS]


def _fingerprint(pairs: list[Pair]) -> str:
    """Names and lengths, not places: a run may move to another machine."""
    files = [(path.name, path.stat().st_size) for pair in pairs for path in (pair.dark, pair.lit)]
    return sha256(ascii(files).encode())
