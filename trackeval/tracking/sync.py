"""`sync`: delivering what the trackers still lack of a stored run."""

import os
from collections.abc import Sequence

from trackeval.config.documents import Key
from trackeval.config.pipeline import MlflowSettings, Track, TrackOnly
from trackeval.config.reader import document_of, resolve_config
from trackeval.errors import TrackevalError, UsageError
from trackeval.runs.masking import refuse_unmasked
from trackeval.runs.run import StoredRun
from trackeval.runs.sync_state import SyncState, latest_sync_states, read_sync_states
from trackeval.tracking.base import Labels
from trackeval.tracking.delivery import Delivery, labels_for
from trackeval.tracking.destinations import Destination, destinations, remembered, states_in_store
from trackeval.utils.progress import log


def sync(run: StoredRun, overrides: Sequence[str] = ()) -> None:
    """Deliver to the trackers named in `overrides`, or else to each tracker's latest destination.

    Earlier destinations that lack something are tried as well, but only warn.
    """
    if run.status == "running":
        raise TrackevalError(f"{run.path} is still running and delivers by itself. Sync it later.")
    if others := [text for text in overrides if not text.startswith(("track.", "track="))]:
        raise UsageError(f"`sync` takes only track.… keys, not {others[0].partition('=')[0]}.")
    states, latest = read_sync_states(run.path), latest_sync_states(run.path)
    document = document_of(overrides)
    config = resolve_config(document, TrackOnly)
    written, track = document.tree.get("track", {}), config.settings.track
    names_trackers = not isinstance(written, dict) or written.keys() & {"mlflow", "wandb"}
    if names_trackers or (not latest and os.environ.get("MLFLOW_TRACKING_URI")):
        chosen = destinations(_inherit(track, latest, run), run.manifest.name, config.references)
    else:
        chosen = [remembered(state) for state in latest.values()]
    if not chosen:
        raise UsageError(
            f"{run.path} has no tracker to go to. Name one, as in track.mlflow.uri=http://… or "
            "track.wandb.project=NAME."
        )
    try:
        deliver(run, chosen, track)
    finally:
        for state in () if names_trackers else states:
            if state not in latest.values() and not (state.synced or state.offline):
                _try_earlier(run, state, track)


def deliver(
    run: StoredRun, chosen: Sequence[Destination], track: Track, *, as_latest: bool = True
) -> None:
    """Deliver and read back, giving up after `track.timeout` seconds without progress."""
    refuse_unmasked(run)
    labels = labels_for(run.manifest)
    labels = Labels(track.run_name or labels.run_name, labels.tags | track.tags)
    with Delivery(chosen, track.timeout) as delivery:
        delivery.check(0)
        delivery.start(run.path, labels, as_latest=as_latest)
        lacking = delivery.wait(track.timeout, while_advancing=True)
    if lacking:
        causes = "; ".join(f"{state.tracker}: {state.error}" for _, state in lacking)
        raise TrackevalError(
            f"{run.path} could not be delivered ({causes}). Nothing is lost. Repeat the command "
            "once that is resolved; with `sync`, track.timeout gives a slow server more seconds."
        )


def deliver_to_store(run: StoredRun, uri: str) -> None:
    """Deliver a run to an MLflow store, into the experiment that it was last tracked in."""
    states = [each for each in read_sync_states(run.path) if each.tracker == "mlflow"]
    here = states_in_store(run.path, uri)
    experiment = (here or states)[-1].settings.get("experiment") if states else None
    experiment = None if "${env:" in (experiment or "") else experiment
    track = Track(mlflow=MlflowSettings(uri=uri, experiment=experiment), timeout=60)
    written: dict[Key, str] = {("track", "mlflow", "uri"): here[-1].settings["uri"]} if here else {}
    deliver(run, destinations(track, run.manifest.name, written), track, as_latest=not states)


def _try_earlier(run: StoredRun, state: SyncState, track: Track) -> None:
    try:
        deliver(run, [remembered(state)], track, as_latest=False)
    except TrackevalError as error:
        log.warning(f"An earlier destination, {state.settings}, is still behind: {error}")


def _inherit(track: Track, latest: dict[str, SyncState], run: StoredRun) -> Track:
    """Fill in what the overrides leave out, such as the experiment, from the last delivery."""
    filled = {}
    for name in ("mlflow", "wandb"):
        if section := getattr(track, name):
            stored = run.manifest.pipeline.get("track", {}).get(name) or {}
            known = {
                key: value
                for key, value in (latest[name].settings if name in latest else stored).items()
                if key in ("experiment", "project", "entity") and "${env:" not in (value or "")
            }
            if name == "mlflow" and name in latest and not section.uri and not _in_environment():
                known["uri"] = remembered(latest[name]).settings["uri"]
            filled[name] = section.model_copy(update=known | section.model_dump(exclude_none=True))
    return track.model_copy(update=filled)


def _in_environment() -> bool:
    return bool(os.environ.get("MLFLOW_TRACKING_URI"))
