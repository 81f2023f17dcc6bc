"""Training and inference of the network that predicts a shift field for objects. See MODEL_CARD.md."""
