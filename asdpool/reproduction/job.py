"""The library's `reproduce`."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Literal

from asdpool.common.cluster import connect, worker_count
from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, system_lock
from asdpool.common.outputs import OutputFolder
from asdpool.common.progress import Say, silent
from asdpool.encoders.options import EncoderOptions
from asdpool.reproduction import choices as choose
from asdpool.reproduction import plan as planning
from asdpool.reproduction.audio import finish_dropping
from asdpool.reproduction.costs import Costs
from asdpool.reproduction.owned import owned_files
from asdpool.reproduction.probes import check_cluster
from asdpool.reproduction.readings import Readings
from asdpool.reproduction.results import Reproduction
from asdpool.reproduction.work import Runner

if TYPE_CHECKING:
    from distributed import Client

_LOCK = ".asdpool-reproduce.lock"


def reproduce(
    to: StrPath,
    *,
    editions: int | Iterable[int] = (),
    encoders: choose.Words = (),
    parts: choose.Words = (),
    machines: choose.Words = (),
    weights: choose.Weights = (),
    device: str = EncoderOptions.device,
    precision: str = EncoderOptions.precision,
    dtype: Literal["float32", "float16"] = "float32",
    alpha: str | float | None = None,
    bands: str | None = None,
    band_weights: str | bool | None = None,
    preprocessing: str | None = None,
    drop: choose.Words = (),
    mirror: StrPath | None = None,
    skip_bad: bool = False,
    plan_only: bool = False,
    client: "Client | str | None" = None,
    say: Say = silent,
    log: Say = silent,
) -> Reproduction | None:
    """Do the paper's study in the folder `to`, and compare its figures with the published ones.

    Whatever an earlier call has done there is kept. Nothing long starts before all is checked.

    Parameters
    ----------
    editions, encoders, parts, machines
        Only these. By default all of the paper's five editions, with its four encoders.
    weights
        Files by encoder: a mapping, or texts ``"NAME=PATH"``. A bare path is the only encoder's,
        or else that of BEATs.
    device, precision, dtype, skip_bad
        As for `extract_frames`.
    alpha, bands, band_weights, preprocessing
        Other readings of the paper. The pre-processing applies to EAT alone.
    drop
        ``"frames"``, ``"audio"`` or both: delete them once they are scored, if this made them.
    mirror
        As for `download`.
    plan_only
        Stop after the plan and the checks, and return None.
    client
        A Dask client, or its scheduler's address. The workers must see `to` and the weights.
    say, log
        Get the lines of the plan and the verdict, and those on progress: try `print`.

    Returns
    -------
    Reproduction
        One row for each published figure.
    """
    choices = choose.Choices(
        folder=choose.choose_folder(to),
        archives=choose.choose_archives(editions, machines, parts),
        encoders=choose.choose_encoders(encoders, weights, device, precision),
        dtype=dtype,
        readings=Readings.of(
            alpha=alpha, bands=bands, band_weights=band_weights, preprocessing=preprocessing
        ),
        drop=choose.choose_drop(drop),
        mirror=mirror,
        skip_bad=skip_bad,
    )
    with ExitStack() as stack:
        if not plan_only:
            _lock(choices, stack)
        plan = planning.Plan(choices, owned_files(choices.folder))
        with plan.collecting_problems():
            planning.output_folders(choices)
            OutputFolder(choices.folder / "frames", "reproduce")  # it may be a link to a lost disk
            if not plan_only:
                finish_dropping(choices, plan.made)
        workers = None
        with plan.collecting_problems():
            workers = _join(client, choices, stack, log)
            planning.check_encoders(plan, workers, log)
        planning.survey(plan)
        planning.plan_downloads(plan)
        planning.time_encoders(plan, workers, log)
        costs = Costs(plan)
        for line in costs.describe():
            say(line)
        with plan.collecting_problems():
            costs.check_space()
        plan.refuse_problems()
        if plan_only:
            say("All checks have passed.")
            return None
        result = Runner(plan, workers, log).run()
    say(f"Beside the paper: {choices.folder / 'report.html'}")
    say(f"The sweep's own figures: {choices.folder / 'sweep/report.html'}")
    for line in result.lines():
        say(line)
    return result


def _lock(choices: choose.Choices, stack: ExitStack) -> None:
    """Allow one run in a folder, since one could drop what another is reading."""
    with suppress(OSError, NotImplementedError):  # there are no locks, or a later check says why
        choices.folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(system_lock(choices.folder / _LOCK, timeout=0))
        except TimeoutError:
            raise AsdpoolError(
                f"{choices.folder}: another reproduce is at work there; wait for it, or see how "
                "far it is with --plan"
            ) from None


def _join(
    client: "Client | str | None", choices: choose.Choices, stack: ExitStack, log: Say
) -> "Client | None":
    try:
        workers = stack.enter_context(connect(client)) if isinstance(client, str) else client
        if workers is not None:
            if not worker_count(workers):
                log("Waiting for a Dask worker")
            check_cluster(workers, choices.folder)
    except AsdpoolError as error:
        raise AsdpoolError(
            f"{error} (until then the weights and the device go unchecked)"
        ) from error
    return workers
