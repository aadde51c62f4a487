"""One LightningModule per algorithm, and the parts that they share."""
