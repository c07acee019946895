"""Annotations in Label Studio's own JSON format: a list of tasks, with shapes in percent."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trackeval.data.images import is_image_name
from trackeval.errors import TrackevalError
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box, around, turned
from trackeval.tasks.detection.coco import LABEL_STUDIO, reading

_LABELS = ("rectanglelabels", "polygonlabels", "labels")


def read_label_studio(path: Path, tasks: list[Any]) -> Annotations:
    """Read the annotated tasks, and no others, since a model's `predictions` are no truth."""
    found = Annotations(path, [], [], LABEL_STUDIO, lists_classes=False, upright_in=LABEL_STUDIO)
    for number, task in enumerate(tasks, 1):
        with reading(path, f"task {number}"):
            done = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
            done = [each for each in done if each.get("ground_truth")] or done
            if len(done) > 1:
                raise TrackevalError(
                    f"{path}: task {number} has {len(done)} annotations. Mark one as the ground "
                    "truth, or delete the others."
                )
            if done:
                found.images.append(_image(path, task["data"], done[0]["result"], found.unread))
    if skipped := len(tasks) - len(found.images):
        found.warnings.append(f"Left out {skipped} task(s) that were not annotated.")
    found.listed = sorted({box.name for image in found.images for box in image.boxes})
    return found


def _image(
    path: Path, data: dict[str, Any], results: list[Any], unread: set[str]
) -> AnnotatedImage:
    names = {
        key: unquote(str(value).rpartition("?d=")[2].partition("?")[0]).replace("\\", "/")
        for key, value in data.items()
    }
    keys = [key for key, name in names.items() if is_image_name(name)]
    file = names[keys[0] if len(keys) == 1 else "image"]
    image = AnnotatedImage(Path(file).stem, file, 0, 0, str(path))
    unread.update(key for key, name in names.items() if name != file)
    for result in results:
        value = result.get("value") or {}
        labels: list[Any] = next((value[key] for key in _LABELS if value.get(key)), [])
        if not labels or not ("points" in value or "height" in value):
            unread.add(str(result.get("type")))
            continue
        image.width, image.height = int(result["original_width"]), int(result["original_height"])
        box = _bounds(value, image.width / 100, image.height / 100)
        image.boxes += [Box(str(label), box) for label in labels]
    return image


def _bounds(value: dict[str, Any], across: float, down: float) -> list[float]:
    """Return the box around a polygon, or around a rectangle rotated about its top left corner."""
    if points := value.get("points"):
        return around([x * across for x, _ in points], [y * down for _, y in points])
    left, top = value["x"] * across, value["y"] * down
    box = [left, top, value["width"] * across, value["height"] * down]
    return turned(box, value.get("rotation") or 0, (left, top))
