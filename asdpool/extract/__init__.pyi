from .encoders import Encoder as Encoder
from .encoders import EncoderInfo as EncoderInfo
from .encoders import EncoderOptions as EncoderOptions
from .encoders import load_encoder as load_encoder
from .jobs import extract_frames as extract_frames
from .jobs import import_arrays as import_arrays
from .update import Extraction as Extraction
