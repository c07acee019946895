import joblib


def load(checkpoint):
    model = joblib.load(checkpoint)  # It is a pickle, so load only what you trust.

    def predict(texts):
        rows = model.predict_proba(texts)
        return [{"probabilities": dict(zip(model.classes_, row, strict=True))} for row in rows]

    return predict
