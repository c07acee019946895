from ultralytics import YOLO


def load(checkpoint):
    model = YOLO(checkpoint)

    def detections(image):
        (result,) = model.predict(image, conf=0.001, verbose=False)  # mAP needs the unsure too.
        labels = [result.names[int(number)] for number in result.boxes.cls]
        return {"boxes": result.boxes.xyxy, "labels": labels, "scores": result.boxes.conf}

    return lambda images: [detections(image) for image in images]
