"""Training curves: each column of the history, and its metric name."""

CURVES = {
    "train_loss": "training/train_loss",
    "validation_loss": "training/validation_loss",
    "validation_accuracy": "training/validation_accuracy",
}
