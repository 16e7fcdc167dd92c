"""The library's `reproduce`."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Literal

from asdpool.common.cluster import connect
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath, system_lock
from asdpool.common.outputs import OutputFolder
from asdpool.common.progress import Say, silent
from asdpool.encoders.options import EncoderOptions
from asdpool.fetch.catalogue import select_archives, split_words
from asdpool.reproduction import choices as choose
from asdpool.reproduction.caches import drop_audio, entry_of
from asdpool.reproduction.claims import Readings
from asdpool.reproduction.costs import Costs
from asdpool.reproduction.plan import Plan, check_cluster
from asdpool.reproduction.results import Reproduction, output_folders
from asdpool.reproduction.work import carry_out

if TYPE_CHECKING:
    from distributed import Client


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

    Returns a row for each published figure. Whatever an earlier call has done there is kept, and
    nothing long starts before all is checked.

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
    """
    choices = choose.Choices(
        folder=choose.choose_folder(to),
        archives=choose.choose_archives(editions, machines, parts),
        encoders=choose.choose_encoders(encoders, weights, device, precision),
        dtype=dtype,
        readings=Readings(
            alpha=alpha, bands=bands, band_weights=band_weights, preprocessing=preprocessing
        ),
        drop={word.casefold() for word in split_words(drop)},
        mirror=mirror,
        skip_bad=skip_bad,
    )
    with ExitStack() as stack:
        plan = Plan(choices, log)
        with plan.collecting_problems():
            output_folders(choices.folder)
            OutputFolder(choices.folder / "frames", "reproduce")  # it may be a link to a lost disk
        if not plan_only and not plan.problems:
            _take_over(choices, stack)
        with plan.collecting_problems():
            workers = stack.enter_context(connect(client)) if isinstance(client, str) else client
            if workers is not None:
                log("Waiting for a Dask worker")
                check_cluster(workers, choices.folder)
            plan.client = workers
            plan.check_encoders()
        plan.survey()
        plan.prepare_extraction()
        with plan.collecting_problems():
            for line in Costs(plan).lines():
                say(line)
        if len(problems := plan.problems) > 1:
            warn(*(Note(problem, "obstacle") for problem in problems))
            raise AsdpoolError(f"not started, because of the {len(problems)} problems above")
        if problems:
            raise AsdpoolError(problems[0])
        if plan_only:
            say("All checks have passed.")
            return None
        result = carry_out(plan)
    say(f"Report: {choices.folder / 'report.html'}")
    for line in result.lines():
        say(line)
    return result


def _take_over(choices: choose.Choices, stack: ExitStack) -> None:
    """Lock the folder, as one run could drop what another reads, and finish a killed run's drop."""
    choices.folder.mkdir(parents=True, exist_ok=True)
    with suppress(OSError, NotImplementedError):  # some file systems have no locks
        try:
            stack.enter_context(system_lock(choices.folder / ".asdpool-reproduce.lock", timeout=0))
        except TimeoutError:
            raise AsdpoolError(f"{choices.folder}: another reproduce is at work; wait") from None
    archives = (archive for year in choices.archives for archive in select_archives(year))
    records = choices.made.records
    drop_audio(choices, [a for a in archives if records.get(entry_of(a)) == choose.DROPPING])
