"""Reading, writing and measuring audio, which is 16 kHz mono in [-1, 1] throughout."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

SAMPLE_RATE = 16000
PCM_SCALE = 32768  # The 16-bit value of the float sample 1.
# Float samples may exceed 1, and are clipped. Above this peak they are integer values, which clipping would destroy.
MAX_PEAK = 100
