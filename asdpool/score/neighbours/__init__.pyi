from . import kernels as kernels
from . import simd as simd
from .density import Density as Density
