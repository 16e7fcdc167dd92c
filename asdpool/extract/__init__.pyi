from .encoders.base import Encoder as Encoder
from .encoders.base import EncoderInfo as EncoderInfo
from .encoders.options import EncoderOptions as EncoderOptions
from .encoders.registry import load_encoder as load_encoder
from .jobs import extract_frames as extract_frames
from .jobs import import_arrays as import_arrays
from .update import Extraction as Extraction
