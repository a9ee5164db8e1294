"""Whiten each level of a hierarchy by an approximation to its conditional posterior.

Centred coordinates have a funnel where the data say little about an effect, and non-centred ones
where they say much. For x = loc + scale z with z standard, stand in for the rest of the density by
a quadratic in x, with the curvature I. Given loc and scale, z then has the precision and mean

    P = 1 + I scale²,    shift = scale (slope at loc) / P,

and the sampler moves in w, where z = shift + w / √P (Kleppe 2019; Osmundsen, Kleppe and Liesenfeld
2021). I = 0 is non-centred, and a large I is centred. Any quadratic leaves the posterior exact.

`exact.py` serves where the rest of the density is a quadratic. Otherwise `measure.py` fits one to a
pilot's draws, and `whiten.py` applies it.
"""
