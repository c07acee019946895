"""Stage 2: a predictor and a data set in, one record for each sample out."""
