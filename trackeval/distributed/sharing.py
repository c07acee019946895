"""What a trainer's ranks get from rank 0: its buffers, and the finished run."""

import os
import shutil
from pathlib import Path

from torch import nn

from trackeval.distributed.group import ProcessGroup
from trackeval.errors import TrackevalError
from trackeval.runs.run import StoredRun
from trackeval.utils.files import home


def shared_with_all(run: StoredRun | None, group: ProcessGroup) -> StoredRun:
    """Give every rank the run of rank 0. One that cannot see its folder gets a copy."""
    path, run_id = group.broadcast(lambda: (run.path, run.id) if run else (Path(), ""))
    local = run or _visible(path, run_id)
    if not group.gather(lambda: local is not None, all):
        files = group.broadcast(lambda: _contents(path))
        local = group.on_all(lambda: local or _copy(files, home() / "runs" / run_id))
    assert local is not None
    return local


def _visible(path: Path, run_id: str) -> StoredRun | None:
    try:
        found = StoredRun(path)
        return found if found.id == run_id and found.summary.samples else None
    except TrackevalError:
        return None


def _contents(folder: Path) -> dict[Path, bytes]:
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def _copy(files: dict[Path, bytes], folder: Path) -> StoredRun:
    draft = folder.with_name(f".{folder.name}.{os.getpid()}")
    for name, content in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_bytes(content)
    try:
        draft.rename(folder)
    except OSError:  # Another rank on this machine was first.
        shutil.rmtree(draft)
    return StoredRun(folder)


def broadcast_buffers(model: nn.Module, group: ProcessGroup) -> None:
    """Give all ranks rank 0's buffers, as DDP does, since batch norm's statistics drift."""
    if group.layout.processes > 1:
        buffers = {name: b for name, b in model.named_buffers() if not hasattr(b, "to_local")}
        first = group.broadcast(lambda: {name: each.cpu() for name, each in buffers.items()})
        for name, buffer in buffers.items():
            if name in first and first[name].shape == buffer.shape:
                buffer.data.copy_(first[name])
