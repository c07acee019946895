from ultralytics import YOLO


def load(checkpoint):
    model = YOLO(checkpoint)

    def detections(image):
        # mAP needs the unsure detections too, and masks of the image's own size.
        (result,) = model.predict(image, conf=0.001, retina_masks=True, verbose=False)
        return {
            "boxes": result.boxes.xyxy,
            "labels": [result.names[int(number)] for number in result.boxes.cls],
            "scores": result.boxes.conf,
            "masks": result.masks.data if result.masks else None,
            "keypoints": result.keypoints.data if result.keypoints else None,
        }

    return lambda images: [detections(image) for image in images]
