"""Starting W&B runs that upload only what we give them and never wait without a limit."""

from typing import Any

import wandb

from trackeval.errors import TrackevalError

REQUEST_SECONDS = 15
_FINISH_SECONDS = 25


def is_offline(mode: str | None = None) -> bool:
    """Tell whether W&B is offline, by the given mode or else by its own settings."""
    return (mode or wandb.setup().settings.mode) in ("offline", "dryrun", "disabled")


def require_login() -> None:
    """Look for credentials as the client does, without a request or a prompt."""
    from wandb.sdk.lib import wbauth

    host = wandb.setup().settings.base_url
    try:
        found = wbauth.authenticate_session(
            host=host, source="trackeval", prompt=False, update_session=False
        )
    except wandb.errors.Error as error:
        raise TrackevalError(f"W&B cannot use its login: {error}") from None
    if not found:
        raise TrackevalError(
            "W&B has no login. Run `wandb login` or set WANDB_API_KEY; to track without an "
            "account, set track.wandb.mode=offline."
        )


def start_run(run_id: str, **options: Any) -> Any:
    """Create or resume a run beside any that the process has open, leaving `wandb.run` alone."""
    settings = wandb.Settings(
        console="off",
        silent=True,
        init_timeout=REQUEST_SECONDS,
        finish_timeout=_FINISH_SECONDS,
        finish_timeout_raises=True,
        disable_git=True,
        save_code=False,
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        x_file_stream_transmit_interval=2,
    )
    return wandb.init(id=run_id, resume="allow", reinit="create_new", settings=settings, **options)
