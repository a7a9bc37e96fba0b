"""Jobs and the stages that they share."""
