"""Integrate latent series out in linear time: the Kalman filter and the forward algorithm."""
