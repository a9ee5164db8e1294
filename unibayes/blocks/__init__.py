"""Parts of models. Each is called inside a model function, and declares its own latents.

Whatever a block takes from the data, such as a centre or knots, is frozen, so it is right on new
rows. Its default priors suit an effect of about the size `scale`.
"""

from unibayes.blocks.hilbert_gp import gp
from unibayes.blocks.horseshoe import horseshoe
from unibayes.blocks.imputation import imputed
from unibayes.blocks.spatial import bym2, icar
from unibayes.blocks.splines import spline
from unibayes.blocks.varying_effects import varying

__all__ = ["bym2", "gp", "horseshoe", "icar", "imputed", "spline", "varying"]
